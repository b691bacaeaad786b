from histograde.cli.main import main

main()

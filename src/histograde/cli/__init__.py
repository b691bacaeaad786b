"""The command line: arguments in, progress and errors out. Each command imports its workflow only when run."""

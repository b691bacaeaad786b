import pytest

from histograde.cli.main import main


@pytest.mark.parametrize("arguments", ["evaluate t.csv t.csv --predicted y --label x", "agreement t.csv --raters x,y"])
def test_the_command_sums_up_and_names_its_report(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("slide,x,y\n1,a,a\n2,a,b\n3,b,b\n4,b,b")
    with pytest.raises(SystemExit, match="0"):
        main(f"{arguments} --grades a,b --out out --draws 100".split())
    said = capsys.readouterr().err
    assert "uadratic kappa: 0.5000" in said
    assert "report.html" in said

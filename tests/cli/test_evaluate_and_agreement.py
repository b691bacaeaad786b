import logging

import pytest
from histograde.cli.agreement import agreement
from histograde.cli.evaluate import evaluate
from typer import Typer
from typer.testing import CliRunner

from histograde.execution.progress import log


@pytest.mark.parametrize(
    ("command", "arguments"),
    [(evaluate, "t.csv t.csv --predicted y --label x"), (agreement, "t.csv --raters x,y")],
)
def test_the_command_sums_up_and_names_its_report(command, arguments, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(log, "propagate", True)
    caplog.set_level(logging.INFO, log.name)
    (tmp_path / "t.csv").write_text("slide,x,y\n1,a,a\n2,a,b\n3,b,b\n4,b,b")
    app = Typer()
    app.command()(command)
    result = CliRunner().invoke(app, f"{arguments} --grades a,b --out out --draws 100", catch_exceptions=False)
    assert result.exit_code == 0
    assert "uadratic kappa: 0.5000" in caplog.text
    assert "report.html" in caplog.text

import json

import pytest

from histograde.execution.errors import HistogradeError
from histograde.workflows.agreement import agreement


def test_a_model_among_raters(tmp_path):
    table, out = tmp_path / "raters.csv", tmp_path / "out"
    table.write_text("<i>A,B,net,confidence\n0,0,0,0.9\n1,1,1,0.8\n1,0,1,0.2\n0,1,0,0.1\n,,1,0.5")
    result = agreement(table, raters="<i>A, B, net", model="net", grades="0,1", out=out, draws=100)
    content = json.loads((out / "agreement.json").read_text())
    assert content["pairs"] == result.pairs
    assert [pair["kappa"]["value"] for pair in result.pairs] == [0, 1, 0]
    assert [(each["b"], each["u"], each["differed"]["n"]) for each in result.confidence] == [("B", 4, 2)]
    page = result.report.read_text(encoding="utf-8")
    assert "1 row with fewer than two readings" in page
    assert "<i>" not in page
    with pytest.raises(HistogradeError, match="not among the raters"):
        agreement(table, raters=["B", "net"], model="other", grades="0,1", out=out)


def test_the_two_zurich_pathologists(shared_data, tmp_path):
    table = shared_data / "tables/zurich/ZT80_patch_grades.csv"
    (pair,) = agreement(table, raters="grade_1,grade_2", grades="0,1,2,3", out=tmp_path).pairs
    kappas = [round(pair[name]["value"], 4) for name in ("kappa", "kappa_linear", "kappa_quadratic")]
    assert kappas == [0.4775, 0.5605, 0.6707]

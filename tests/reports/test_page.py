import io

import numpy as np
import pytest
from jinja2 import UndefinedError

from histograde.evaluation.summary import Predictions, summarise
from histograde.reports.evaluation import performance_section
from histograde.reports.page import write_page
from histograde.reports.plots import confusion_plot
from histograde.scales.load import load_scale


def test_the_base_page_may_fetch_nothing_and_says_what_it_is(tmp_path):
    write_page(tmp_path / "page.html", "base.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "default-src 'none'; img-src data:" in page
    assert "not a medical device" in page


def test_a_missing_value_leaves_no_half_written_page(tmp_path):
    with pytest.raises(UndefinedError):
        write_page(tmp_path / "page.html", "agreement.html")
    assert not list(tmp_path.iterdir())


def test_dollar_signs_in_a_name_start_no_formula():
    confusion_plot(np.eye(2, dtype=int), [r"$\nosuch$", "b"], rows="$a^^$").savefig(io.BytesIO(), format="svg")


def test_the_performance_section_escapes_grades_and_names_no_patient():
    scale, truth = load_scale(None, "<b>mild,severe"), np.arange(12) % 2
    given = Predictions(truth, truth, np.array([f"patient-{index}" for index in range(12)]), np.eye(2)[truth])
    section = performance_section(given, summarise(given, scale, draws=100), scale)
    assert "&lt;b&gt;mild" in section
    assert "<b>" not in section
    assert "patient-" not in section
    assert "73.5% to 100.0%†" in section

from types import SimpleNamespace

import pytest

from histograde.grader.flaws import flaws_of


def flaws(**facts):
    sound = {"features": [0] * 200, "damaged_tiles": 0, "blurred_tiles": 0, "tissue_share": 0.95, "mpp": 0.5}
    return " ".join(flaws_of(SimpleNamespace(**sound | facts), coarsest_mpp=0.5))


def test_a_few_blurred_tiles_are_no_flaw():
    assert flaws(blurred_tiles=10) == ""


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"damaged_tiles": 1}, "1 of 201 tiles could not be read"),
        ({"blurred_tiles": 30}, "30 of 230 tiles are out of focus"),
        ({"tissue_share": 0.6}, "Only 60% of the tissue"),
        ({"mpp": 2.5}, "coarser (2.50 um/px)"),
    ],
)
def test_flaws_are_named(facts, words):
    assert words in flaws(**facts)

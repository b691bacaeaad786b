from types import SimpleNamespace

import numpy as np
import pytest

from histograde.scales.builtin import GLEASON
from histograde.training.fast_agreement import Comparison, agreement_of, shortcoming
from histograde.training.fast_pass import margin_for


def test_the_margin_flags_a_tile_at_the_limit_however_much_plain_tumour_there_is():
    rng = np.random.default_rng(0)
    exact = np.concatenate([rng.normal(-3, 1, 5000), rng.normal(6, 1, 20_000)])
    margin = margin_for(exact, exact + rng.normal(0, 1, len(exact)))
    assert np.mean(rng.normal(0, 1, 10_000) > -margin) == pytest.approx(0.95, abs=0.01)


def compared(truth, full, fast, full_accepts=True, tiles_in_full=20):
    calls = (
        SimpleNamespace(grade=grade, accepted=ok, answers={}) for grade, ok in ((full, full_accepts), (fast, True))
    )
    return Comparison(truth, *calls, 100, tiles_in_full)


@pytest.mark.parametrize(
    ("others", "why"),
    [
        ([], None),
        ([compared(1, 0, 0, full_accepts=False)], "it cleared a cancer"),
        ([compared(3, 3, 4)], "a wrong grade"),
        ([compared(4, 3, 4)] * 2, "under 98%"),
        ([compared(5, 1, 5)], "kappa changed"),
        ([compared(5, 5, 5, tiles_in_full=100)] * 200, "saved too little"),
    ],
)
def test_the_fast_pass_is_relied_on_only_within_every_bound(others, why):
    agreement = agreement_of([*(compared(*[grade] * 3) for grade in [*range(6)] * 10), *others], GLEASON)
    assert why in shortcoming(agreement) if why else shortcoming(agreement) is None

import pytest

from histograde.study.runs import Run
from histograde.study.time_estimate import TimeEstimate

FROZEN = [Run("supervised", "pretrained-frozen", repeat) for repeat in (1, 2, 3)]
TUNED = [Run("supervised", "pretrained", repeat) for repeat in (1, 2, 3)]


def estimate(frozen, tuned):
    return TimeEstimate(dict.fromkeys(FROZEN[:frozen], 4.0) | dict.fromkeys(TUNED[:tuned], 700.0), shared=0.0)


def test_a_quick_run_does_not_make_a_slow_one_look_quick():
    assert estimate(1, 1).seconds_left(FROZEN[:1], elapsed=12) == 700
    assert estimate(1, 1).seconds_left(FROZEN[:1], elapsed=2) == 350


def test_past_half_way_the_time_left_follows_the_pace():
    assert estimate(0, 3).seconds_left(TUNED[:2], elapsed=2800) == 1400
    assert estimate(0, 3).seconds_left(TUNED, elapsed=2800) == 0


@pytest.mark.parametrize(("frozen", "tuned", "processes"), [(3, 1, 1), (3, 3, 3), (2, 0, 2), (0, 0, 1)])
def test_one_long_run_keeps_all_the_cores(frozen, tuned, processes):
    assert estimate(frozen, tuned).useful_processes == processes

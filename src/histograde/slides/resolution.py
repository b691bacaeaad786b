"""Settle a slide's micrometres per pixel: the user's value, or else the file's. It is never guessed."""

from histograde.execution.errors import SlideError
from histograde.slides.base import Slide

PLAUSIBLE_MPP = (0.05, 5.0)
# Narrower, so that a 20x scan whose tag is wrong tenfold falls outside. 100x is about 0.1, and 2.5x about 4.
PLAUSIBLE_STATED_MPP = (0.07, 4.2)
# Micrometres per pixel times the objective's power is near 10, and within this range on every camera.
_MPP_TIMES_POWER = (2.5, 45.0)
_CURE = "Give the true value with --mpp or the table's mpp column."


def check_mpp(mpp: float, source: str) -> None:
    """Refuse a value that the user gave, if no scan could have it."""
    _check_range(mpp, PLAUSIBLE_MPP, source, _CURE)


def resolution_of(slide: Slide, given: float | None) -> float:
    if given is not None:
        check_mpp(given, "It was given")
        return given
    mpp = slide.stated_mpp()
    if mpp is None:
        raise SlideError("The file states no resolution. Give its um/px with --mpp or the table's mpp column.")
    may_be_true = mpp > PLAUSIBLE_MPP[1]
    cure = f"If it is only an overview, give the full scan; if not, {_CURE.lower()}" if may_be_true else _CURE
    _check_range(mpp, PLAUSIBLE_STATED_MPP, "The file states", cure)
    if slide.objective_power and not _MPP_TIMES_POWER[0] <= mpp * slide.objective_power <= _MPP_TIMES_POWER[1]:
        raise SlideError(
            f"The file states {mpp:.4g} um/px and a {slide.objective_power:g}x objective, "
            f"which cannot both be true. {_CURE}"
        )
    return mpp


def _check_range(mpp: float, plausible: tuple[float, float], source: str, cure: str) -> None:
    if not plausible[0] <= mpp <= plausible[1]:
        raise SlideError(
            f"{source} {mpp:.4g} um/px, which no slide scan has (20x is about 0.5, 40x about 0.25). {cure}"
        )

"""Record the hospitals, scanners and stains that a grader's thresholds were set on, and check a slide against them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from histograde.cohort.groups import hospital_key
from histograde.confidence.conformal import conformal_limit
from histograde.evaluation.metrics import Floats, Integers
from histograde.slides.stain_colour import StainColour

_MPP_TOLERANCE = 0.03  # one model of scanner varies by less
_LEAST_SPREAD = np.array([0.1, 0.04, 0.04])  # of each number of a stain colour, however alike the training slides are
_LEAST_STAIN_LIMIT = 3.6  # a Gaussian in three dimensions exceeds it once in 200
_STAIN_SHARE, _STAIN_MARGIN = 0.98, 1.2
_MIN_STAIN_PATIENTS = 5
# A file that names no scanner is known by its format. These formats are no vendor's, so they all count as one.
_NEUTRAL_FORMAT = re.compile(r"(ome-|tiled )?tiff|dicom|\w+ image|tile folder")
_CURE = "Set the thresholds on labelled slides like it, with `histograde calibrate`."


@dataclass(frozen=True)
class SlideOrigin:
    """A SlideOrigin holds what is known of where a slide was made. None means not known."""

    dataset: str | None = None
    scanner: str | None = None
    mpp: float | None = None
    stain: StainColour | None = None


class StainModel(BaseModel):
    """A StainModel is a Gaussian of the known slides' stain colours, with the distance at which one is unlike them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    centre: tuple[float, ...]
    covariance: tuple[tuple[float, ...], ...]
    limit: float = _LEAST_STAIN_LIMIT

    @classmethod
    def fit(cls, colours: Floats, patients: Sequence[str], folds: Integers) -> Self:
        """Fit the model, and set its limit on each fold's distances from a model of the other folds."""
        distances = np.zeros(len(colours))
        for fold in np.unique(folds):
            if np.count_nonzero(folds != fold) > 1:
                distances[folds == fold] = cls._of(colours[folds != fold]).distances(colours[folds == fold])
        usual = min(conformal_limit(distances, patients, _STAIN_SHARE), float(distances.max()))
        return cls._of(colours).model_copy(update={"limit": round(max(_STAIN_MARGIN * usual, _LEAST_STAIN_LIMIT), 3)})

    def distances(self, colours: Floats) -> Floats:
        """Return each colour's Mahalanobis distance."""
        offsets = colours - np.array(self.centre)
        return np.sqrt((offsets * np.linalg.solve(np.array(self.covariance), offsets.T).T).sum(axis=1))

    @classmethod
    def _of(cls, colours: Floats) -> Self:
        covariance = np.cov(colours.T) + np.diag(_LEAST_SPREAD**2)
        return cls(centre=colours.mean(axis=0).round(6).tolist(), covariance=covariance.round(8).tolist())


class Domain(BaseModel):
    """A Domain describes where the slides that set a grader's thresholds came from. What is empty is not checked."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    datasets: tuple[str, ...] = ()
    scanners: tuple[str, ...] = ()
    mpps: tuple[float, ...] = ()
    stain: StainModel | None = None
    across_hospitals: bool = False  # the thresholds were set on held-out hospitals, so they also speak for new ones

    @classmethod
    def fit(
        cls, origins: Sequence[SlideOrigin], patients: Sequence[str], folds: Integers, across_hospitals: bool
    ) -> Self:
        stained = [index for index, origin in enumerate(origins) if origin.stain is not None]
        names, colours = [patients[index] for index in stained], np.array([origins[index].stain for index in stained])
        return cls(
            datasets=_distinct(origin.dataset for origin in origins),
            scanners=_distinct(origin.scanner for origin in origins),
            mpps=tuple(sorted({round(origin.mpp, 3) for origin in origins if origin.mpp})),
            stain=StainModel.fit(colours, names, folds[stained]) if len(set(names)) >= _MIN_STAIN_PATIENTS else None,
            across_hospitals=across_hospitals,
        )

    @property
    def statement(self) -> str:
        """Return a sentence on which hospitals the thresholds speak for."""
        if self.across_hospitals:
            return (
                f"The thresholds were set on held-out hospitals, of which there were {len(self.datasets)}, so they "
                "also speak for a new hospital whose slides are no more unusual than theirs."
            )
        seen = "one hospital, as far as its table says" if len(self.datasets) < 2 else f"{len(self.datasets)} hospitals"
        return (
            f"This grader's thresholds were set at {seen}, and tested at no other. It accepts no slide that it knows "
            "to be from another hospital or scanner until `histograde calibrate` has been run there."
        )

    def mismatches(self, origin: SlideOrigin) -> list[str]:
        """Return the reasons why the thresholds do not cover a slide of this origin, ending with the cure."""
        reasons = []
        if not self.across_hospitals:
            if _is_other(origin.dataset, self.datasets):
                reasons.append(f"Another hospital: this grader has not been calibrated at {origin.dataset}.")
            if _is_other(_scanner_key(origin.scanner), [*map(_scanner_key, self.scanners)]):
                reasons.append(f"Another scanner: this grader has not been calibrated on {origin.scanner}.")
            elif origin.mpp and self.mpps and np.abs(np.log(np.array(self.mpps) / origin.mpp)).min() > _MPP_TOLERANCE:
                reasons.append(f"Another scanner: this grader has seen no scan of {origin.mpp:.3f} um/px.")
        if self.stain and origin.stain and not self.stain.distances(np.array([origin.stain]))[0] <= self.stain.limit:
            reasons.append("Another stain: its colours are unlike those of the slides that this grader knows.")
        return [*reasons, _CURE] if reasons else []


def _distinct(names: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(sorted(set(map(hospital_key, names)) - {""}))


def _scanner_key(name: str | None) -> str:
    return "unnamed" if _NEUTRAL_FORMAT.fullmatch(key := hospital_key(name)) else key


def _is_other(name: str | None, known: Sequence[str]) -> bool:
    return bool(hospital_key(name) and known) and hospital_key(name) not in known

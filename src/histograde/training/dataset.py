"""Slides whose bags are on disk, and what a grader may learn from."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histograde.cohort.labels import SlideRow
from histograde.confidence.policy import Scores
from histograde.evaluation.metrics import Integers
from histograde.execution.errors import SlideError
from histograde.features.bag import Bag
from histograde.features.store import read_bag, read_features
from histograde.grader.pooling import pooled
from histograde.slides.base import Corners, Pixels, resized
from histograde.slides.formats.images import read_image
from histograde.slides.sources import SlideSource


@dataclass(frozen=True)
class EmbeddedSlide:
    row: SlideRow
    source: SlideSource
    path: Path  # its bag's file
    tiles: int
    has_blue_ratios: bool
    digest: str  # of its pixels or vectors, whatever it is called and wherever it lies


@dataclass(frozen=True)
class Example:
    """One bag with a grade: a slide, or all the slides of a patient who has the only grade."""

    slides: tuple[EmbeddedSlide, ...]
    grade: int
    mpp: float | None
    flawed: bool

    @property
    def row(self) -> SlideRow:
        return self.slides[0].row

    def features(self) -> NDArray[np.float32]:
        parts = [read_features(slide.path) for slide in self.slides]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def bag(self) -> Bag:
        return pooled([read_bag(slide.path, slide.source.mpp) for slide in self.slides])


@dataclass(frozen=True)
class TileGroup:
    """Some tiles and their classes: places on one slide, or loose image files."""

    row: SlideRow | None  # None for files that belong to no known slide
    classes: NDArray[np.int64]
    source: SlideSource | None = None
    corners: Corners = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    side_level0: int = 0
    files: tuple[Path, ...] = ()

    def __len__(self) -> int:
        return len(self.classes)

    def read(self, side_px: int) -> Iterator[Pixels | None]:
        """None for a tile that cannot be read."""
        if self.source is not None:
            with self.source.open() as slide, closing(slide.read_tiles(self.corners, self.side_level0, side_px)) as own:
                yield from own
        for path in self.files:
            try:
                yield resized(read_image(path), side_px)
            except SlideError:
                yield None


@dataclass(frozen=True)
class TrainingSet:
    examples: Sequence[Example]  # in the order of their ids, so that the table's order changes nothing
    ungraded: Sequence[EmbeddedSlide] = ()
    labelled_tiles: Sequence[TileGroup] = ()

    @property
    def slides(self) -> list[EmbeddedSlide]:
        return [*(slide for example in self.examples for slide in example.slides), *self.ungraded]

    def moved_to(self, paths: Mapping[str, Path]) -> "TrainingSet":
        """The same slides, with another encoder's bags."""

        def moved(slides: Sequence[EmbeddedSlide]) -> tuple[EmbeddedSlide, ...]:
            return tuple(replace(slide, path=paths[slide.row.slide_id]) for slide in slides)

        examples = [replace(example, slides=moved(example.slides)) for example in self.examples]
        return TrainingSet(examples, moved(self.ungraded), self.labelled_tiles)

    def without(self, patients: Collection[str]) -> "TrainingSet":
        return TrainingSet(
            [each for each in self.examples if each.row.patient not in patients],
            [each for each in self.ungraded if each.row.patient not in patients],
            [each for each in self.labelled_tiles if each.row is None or each.row.patient not in patients],
        )

    def of(self, patients: Collection[str]) -> "TrainingSet":
        return TrainingSet(
            [each for each in self.examples if each.row.patient in patients],
            [each for each in self.ungraded if each.row.patient in patients],
            [each for each in self.labelled_tiles if each.row is not None and each.row.patient in patients],
        )


@dataclass(frozen=True)
class ScoredExamples:
    """Examples, with the scores of a model that did not learn from them."""

    examples: Sequence[Example]
    scores: Scores

    @property
    def truth(self) -> Integers:
        return np.array([example.grade for example in self.examples])

    @property
    def patients(self) -> list[str]:
        return [example.row.patient for example in self.examples]

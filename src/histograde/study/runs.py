"""The runs of a comparison: each trains one method from one initialisation, and grades the same test patients."""

import hashlib
import time
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np

from histograde.encoders.spec import Encoder
from histograde.evaluation.metrics import Floats
from histograde.execution.errors import HistogradeError
from histograde.execution.files import atomic_file
from histograde.features.embedder import Embedder
from histograde.scales.scale import Scale
from histograde.training.dataset import TrainingSet
from histograde.training.fit import fit_grader
from histograde.training.names import SCORED_ON_TILES
from histograde.training.settings import TrainingSettings
from histograde.training.tiles.vectors import tile_vectors, tiles_digest

FORMAT_VERSION = 1
_TILES_AT_ONCE = 8192


@dataclass(frozen=True)
class Run:
    method: str
    init: str
    repeat: int  # from 1


@dataclass(frozen=True)
class Outcome:
    slides: Floats  # (test slides, grades) probabilities
    tiles: Floats  # (labelled test tiles, tile classes), NaN where unreadable; empty if the method classifies none
    seconds: float


@dataclass(frozen=True)
class Arm:
    """The cohort as one starting encoder sees it."""

    embedder: Embedder
    learning: TrainingSet
    testing: TrainingSet

    @cached_property
    def digest(self) -> str:
        """Of all that a run's outcome depends on, but its settings."""
        digest = hashlib.sha256(f"{self.embedder.settings.identity()} {self.embedder.hardware}".encode())
        for part in (self.learning, self.testing):
            for slide in part.slides:
                row, source = slide.row, slide.source
                labels = row.slide_id, row.patient, row.grade, row.patterns, row.split, row.grade_of_patient
                digest.update(repr((labels, source.signature(), source.mpp)).encode())
            for tiles in part.labelled_tiles:
                digest.update(repr((tiles_digest(tiles), tiles.classes.tolist())).encode())
            digest.update(b"test rows follow")
        return digest.hexdigest()


@dataclass(frozen=True)
class Study:
    scale: Scale
    settings: TrainingSettings
    arms: Mapping[str, Arm]  # by start: pretrained, simclr or random
    teacher_fingerprint: str = ""

    def taught_by(self, teacher: Encoder) -> "Study":
        """A local teacher is named by its whole path, since a cluster's workers do not start in this folder."""
        name = self.settings.teacher if teacher.pin.hub_id else str(teacher.folder.absolute())
        return replace(self, settings=replace(self.settings, teacher=name), teacher_fingerprint=teacher.pin.fingerprint)

    def settings_of(self, run: Run) -> TrainingSettings:
        """Repeats share their folds, and differ in their first weights and the order of learning."""
        return replace(self.settings, method=run.method, init=run.init, seed=self.settings.split_seed + run.repeat - 1)

    def carry_out(self, run: Run) -> Outcome | str:
        """Or the reason why this cohort cannot support it."""
        settings, began = self.settings_of(run), time.perf_counter()
        arm = self.arms[settings.start]
        try:
            fit = fit_grader(arm.learning, arm.embedder.on_worker(), self.scale, settings)
        except HistogradeError as error:
            if isinstance(error.__cause__, OSError):
                raise
            return str(error)
        testing, ensemble = fit.as_it_sees(arm.testing), fit.grader.ensemble
        slides = np.stack([fit.grader.probabilities(example.bag()) for example in testing.examples])
        parts = [np.zeros((0, len(self.scale.tile_classes)))]
        if run.method in SCORED_ON_TILES and not arm.embedder.settings.context_um:
            bags = {slide.row.slide_id: slide.path for slide in testing.slides}
            vectors = tile_vectors(testing.labelled_tiles, fit.embedder, bags)
            for start in range(0, len(vectors), _TILES_AT_ONCE):
                parts.append(np.asarray(ensemble.tile_classes(vectors[start : start + _TILES_AT_ONCE])))
        if settings.fine_tunes:
            fit.embedder.forget([slide.source for slide in (*arm.learning.slides, *arm.testing.slides)])
            fit.discard_tuned()
        return Outcome(slides, np.concatenate(parts), time.perf_counter() - began)

    def save(self, folder: Path, run: Run, outcome: Outcome) -> None:
        with atomic_file(_path(folder, run)) as temporary, temporary.open("wb") as file:
            np.savez(file, key=self._key(run), slides=outcome.slides, tiles=outcome.tiles, seconds=outcome.seconds)

    def load(self, folder: Path, run: Run) -> Outcome | None:
        """What an earlier command finished, if it had the same slides, labels and settings."""
        with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(_path(folder, run)) as file:
            if file["key"] == self._key(run):
                return Outcome(file["slides"], file["tiles"], float(file["seconds"]))
        return None

    def _key(self, run: Run) -> str:
        settings = self.settings_of(run)
        teacher = self.teacher_fingerprint if run.method == "teacher-student" else ""
        made_of = (
            FORMAT_VERSION,
            version("histograde"),
            self.scale.model_dump_json(),
            replace(settings, teacher=teacher),
        )
        return hashlib.sha256(repr((made_of, self.arms[settings.start].digest)).encode()).hexdigest()


def _path(folder: Path, run: Run) -> Path:
    return folder / "runs" / f"{run.method}.{run.init}.{run.repeat}.npz"

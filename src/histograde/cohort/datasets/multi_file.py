"""Describe a slide that a data set keeps as many files."""

from dataclasses import dataclass
from pathlib import Path

from histograde.execution.digests import digest
from histograde.slides.sources import SlideSource


@dataclass(frozen=True)
class MultiFileSource(SlideSource):
    """A MultiFileSource is a slide made of `pieces`. Its `path` is their folder, which other slides may share."""

    pieces: tuple[Path, ...] = ()

    def files(self) -> list[Path]:
        return list(self.pieces)

    def signature(self) -> str:
        mask = [] if self.mask is None else [self.mask]
        states = ((file.parent.name, file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in self.pieces)
        return digest(bytes(self.path.resolve()), *mask, *map(repr, states))

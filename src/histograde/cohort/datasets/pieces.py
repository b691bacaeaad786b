"""A slide that a data set keeps as many files."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from histograde.slides.sources import SlideSource


@dataclass(frozen=True)
class PiecedSource(SlideSource):
    """`path` is the folder that holds the pieces, maybe among those of other slides."""

    pieces: tuple[Path, ...] = ()

    def signature(self) -> str:
        digest = hashlib.sha256(bytes(self.path.resolve()))
        if self.mask is not None:
            digest.update(self.mask.read_bytes())
        for piece in self.pieces:
            status = piece.stat()
            digest.update(repr((piece.parent.name, piece.name, status.st_size, status.st_mtime_ns)).encode())
        return digest.hexdigest()

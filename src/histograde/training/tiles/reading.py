"""Read the pixels of chosen tiles in other processes, so that a decoder that crashes or hangs loses one slide."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from histograde.execution.errors import SlideError
from histograde.execution.progress import log
from histograde.features.readers import Readers
from histograde.slides.base import Pixels, resized
from histograde.slides.formats.images import read_image
from histograde.training.dataset import TileGroup


def read_tiles(groups: Iterable[TileGroup], side_px: int) -> Iterator[Pixels | None]:
    """Yield every tile of every group in order, with None for each that cannot be read."""
    with closing(Readers(feeding_gpu=False)) as readers:
        for group in groups:
            if group.source is not None:
                left = len(group)
                try:
                    with readers.guarded(group.source).open() as slide:
                        for tile in slide.read_tiles(group.corners, group.side_level0, side_px):
                            left -= 1
                            yield tile
                except SlideError as error:
                    log.warning("%d labelled tiles of %s are left out. %s", left, group.source.slide_id, error)
                    yield from [None] * left
            for path in group.files:
                try:
                    yield resized(read_image(path), side_px)
                except SlideError:
                    yield None

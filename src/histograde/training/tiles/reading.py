"""Read the pixels of chosen tiles in other processes, so that a decoder that crashes or hangs loses one slide."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from histograde.execution.errors import SlideError
from histograde.execution.progress import log
from histograde.features.bag import FeatureSettings
from histograde.features.readers import Readers
from histograde.slides.base import Pixels, Slide
from histograde.slides.colour import colour_map
from histograde.slides.formats.images import TileFolder
from histograde.training.dataset import TileGroup


def read_tiles(groups: Iterable[TileGroup], settings: FeatureSettings) -> Iterator[Pixels | None]:
    """Yield every tile of every group in order, as the encoder gets them, with None for each that cannot be read."""
    with closing(Readers(feeding_gpu=False)) as readers:
        for group in groups:
            left = len(group)
            try:
                for tile in _read_group(group, settings, readers) if left else ():
                    left -= 1
                    yield tile
            except SlideError as error:
                name = group.source.slide_id if group.source else group.files[0].parent
                log.warning("%d labelled tiles of %s are left out. %s", left, name, error)
                yield from [None] * left


def _read_group(group: TileGroup, settings: FeatureSettings, readers: Readers) -> Iterator[Pixels | None]:
    slide: Slide
    if group.source is None:
        slide, corners, side = (folder := TileFolder(group.files)), folder.corners, folder.SIDE
    else:
        slide, corners, side = readers.guarded(group.source).open(), group.corners, group.side_level0
    with slide:
        # The stain is estimated on the tiles of the slide's bag, so that these tiles get the colours that those did.
        sampled = corners, side
        if settings.stain_norm and group.source:
            layout, _ = readers.lay_tiles(readers.open(group.source).handle, settings.tiling)
            sampled = layout.corners, layout.side_level0
        recolour = colour_map(slide, *sampled, settings.icc, settings.stain_norm)
        for tile in slide.read_tiles(corners, side, settings.encoder.recipe.input_px):
            yield recolour(tile) if recolour and tile is not None else tile

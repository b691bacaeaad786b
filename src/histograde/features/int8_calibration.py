"""Find or make the int8 calibration for a cohort."""

import json
import math
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from histograde.encoders.graphs import graph_digest
from histograde.execution.cache import cache_entry, is_cached
from histograde.execution.digests import digest
from histograde.execution.errors import HistogradeError, SlideError
from histograde.execution.files import cache_folder, write_text
from histograde.execution.progress import log
from histograde.features.readers import Readers
from histograde.features.reading import reason_for
from histograde.features.setup import INT8_FOLDER, EmbeddingSetup
from histograde.slides.base import Pixels
from histograde.slides.colour import colour_map
from histograde.slides.sources import SlideSource

FORMAT_VERSION = 1
_METHOD_VERSION = "2"  # raise this when quantising changes, so that the cache does not give an earlier calibration
_NOTE_FILE = "graph.json"
_SLIDES = 64
_TILES = 256


def calibrated(setup: EmbeddingSetup, sources: Sequence[SlideSource], out: Path | None) -> EmbeddingSetup:
    """Return `setup` in int8. A calibration already in the folder `out` is reused, so its files stay comparable."""
    note = json.dumps({"format_version": FORMAT_VERSION, "features": setup.settings.identity()})
    if out is not None and _holds(out / INT8_FOLDER, note):
        return _with_calibration(setup, out / INT8_FOLDER)
    # By a digest of the id, so that neither the slides' order nor, as a rule, one slide more changes the choice.
    chosen = sorted(sources, key=lambda source: digest(source.slide_id.encode(errors="replace")))
    chosen = [source for source in chosen if source.kind != "features"][:_SLIDES]
    key = [note, _METHOD_VERSION]
    for source in chosen:
        with suppress(OSError, SlideError):
            key.append(f"{source.path.is_fifo() or source.signature()} {source.mpp}")
    folder = cache_folder("int8") / digest(*key)[:32]
    if not is_cached(folder):
        from histograde.encoders.int8 import check_installed, quantise

        check_installed()
        log.info("Calibrating %s for int8 on your tiles, once.", setup.settings.encoder.name)
        tiles = _sample_tiles(setup, chosen)
        with cache_entry(folder) as temporary:
            quantise(setup.encoder_here(), tiles, temporary)
            write_text(temporary / _NOTE_FILE, note)
    return _with_calibration(setup, folder)


def _holds(folder: Path, note: str) -> bool:
    return (folder / _NOTE_FILE).is_file() and (folder / _NOTE_FILE).read_bytes() == note.encode()


def _with_calibration(setup: EmbeddingSetup, folder: Path) -> EmbeddingSetup:
    return replace(setup, settings=setup.settings.model_copy(update={"int8": graph_digest(folder)}), int8_folder=folder)


def _sample_tiles(setup: EmbeddingSetup, sources: Sequence[SlideSource]) -> list[Pixels]:
    """Return tiles from all over each slide, whether or not a filter would keep them."""
    settings, reason = setup.settings, "No slide has pixels."
    tiles: list[Pixels] = []
    with closing(Readers(feeding_gpu=False)) as readers:
        for done, source in enumerate(sources):
            wanted, slide = math.ceil((_TILES - len(tiles)) / (len(sources) - done)), readers.open(source)
            try:
                layout, _ = readers.lay_tiles(slide.handle, settings.tiling)
                picked = np.sort(np.random.default_rng(0).permutation(len(layout.corners))[:wanted])
                read = slide.read_tiles(layout.corners[picked], layout.side_level0, settings.encoder.recipe.input_px)
                recolour = colour_map(slide, layout.corners, layout.side_level0, settings.icc, settings.stain_norm)
                tiles += [recolour(tile) if recolour else tile for tile in read if tile is not None]
            except Exception as error:  # it gets its failed row later
                reason = reason_for(error)
    if not tiles:
        raise HistogradeError(f"int8 is calibrated on your tiles, and none could be read. {reason}")
    return tiles

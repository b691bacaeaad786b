"""Draw the tiles that SimCLR crops its views from."""

from collections.abc import Sequence
from contextlib import closing
from itertools import compress

import numpy as np
import torch

from histograde.execution.errors import SlideError
from histograde.execution.progress import log
from histograde.features.readers import Readers, RemoteSlide
from histograde.optimisation.tile_store import TileStore
from histograde.pretraining.processes import Process
from histograde.slides.sources import SlideSource
from histograde.slides.tiling import Tiling

CONTEXT = 1.5  # Lubrano et al. crop 224 px views from 336 px tiles


def draw_tiles(
    sources: Sequence[SlideSource], store: TileStore, tiling: Tiling, tiles_per_slide: int, seed: int, process: Process
) -> dict[str, str]:
    """Fill `store` with this process's share of every slide's tiles. Return each unusable slide's reason, by id."""
    failed, dealt, damaged = {}, 0, 0
    with process.progress("Reading tiles", len(sources)) as advance, closing(Readers(feeding_gpu=False)) as readers:
        for number, source in enumerate(sources):
            try:
                with readers.open(source) if source.kind == "file" else source.open() as slide:
                    layout = (
                        readers.lay_tiles(slide.handle, tiling)[0]
                        if isinstance(slide, RemoteSlide)
                        else source.lay_tiles(slide, tiling)
                    )
                    drawn = np.random.default_rng([seed, number]).permutation(len(layout.corners))[:tiles_per_slide]
                    corners = layout.corners[np.sort(drawn)[(process.rank - dealt) % process.count :: process.count]]
                    dealt += len(drawn)
                    # Around a ready-cut tile there is nothing more to read.
                    margin = 0 if layout.mpp is None else round(layout.side_level0 * (CONTEXT - 1) / 2)
                    if len(corners):
                        tiles = slide.read_tiles(corners - margin, layout.side_level0 + 2 * margin, store.side_px)
                        with closing(tiles):
                            damaged += int((~store.add(tiles)).sum())
            except SlideError as error:
                failed[source.slide_id] = str(error)
            except OSError as error:
                failed[source.slide_id] = f"It could not be read ({error.strerror})."
            advance(1)
    if (damaged := sum(process.gather_numbers(damaged))) and process.is_main:
        log.warning("Damaged tiles left out: %d.", damaged)
    # A fault may lie in one process's share of a slide alone, and only the main process reports.
    flags = torch.tensor([[int(source.slide_id in failed) for source in sources]], device=process.device)
    anywhere = process.gather(flags).any(dim=0).tolist()
    return {
        source.slide_id: failed.get(source.slide_id, "Part of it could not be read.")
        for source in compress(sources, anywhere)
    }

from features.made import Faulty, source_of, write_slide

from histograde.optimisation.tile_store import TileStore
from histograde.pretraining.processes import Process
from histograde.pretraining.tiles import draw_tiles
from histograde.slides.tiling import Tiling


def test_a_slide_that_crashes_its_reader_is_left_out(tmp_path):
    sources = [
        Faulty("bad", write_slide(tmp_path / "bad.tiff"), "file", side_level0=96),
        source_of(write_slide(tmp_path / "good.tiff")),
    ]
    with TileStore(32) as store:
        failed = draw_tiles(sources, store, Tiling(tile_um=64), 5, 0, Process("cpu"))
        assert len(store) == 5 and list(failed) == ["bad"] and "crashed" in failed["bad"]

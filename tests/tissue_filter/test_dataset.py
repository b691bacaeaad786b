import numpy as np
from features.made import SIDE, Faulty, source_of, write_slide
from PIL import Image

from histograde.optimisation.tile_store import TileStore
from histograde.tissue_filter.dataset import MaskedImage, read_patches
from histograde.tissue_filter.masks import MaskCoding
from histograde.tissue_filter.patches import PatchCutter


def test_a_slide_that_crashes_its_reader_is_left_out(tmp_path, caplog):
    sources = [
        Faulty("bad", write_slide(tmp_path / "bad.tiff"), "file"),
        source_of(write_slide(tmp_path / "good.tiff")),
    ]
    Image.fromarray(np.tile(np.uint8([2, 3]), (512, 320))).save(mask := tmp_path / "mask.png")
    pairs = [MaskedImage(each.slide_id, each, each.path, mask, each.slide_id, "train") for each in sources]
    cutter, failed = PatchCutter(MaskCoding(None), SIDE, 1.0, 5, np.random.default_rng(0)), {}
    with TileStore(SIDE, channels=4) as store:
        assert read_patches(pairs, cutter, store, failed) == [pairs[1]] * 5
    assert "crashed" in failed["bad"] and "values 2, 3 all count" in caplog.text

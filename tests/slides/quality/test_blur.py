import cv2
import numpy as np
import pytest
from slides import made

from histograde.execution.errors import SlideError
from histograde.slides.base import resized
from histograde.slides.formats.images import read_image
from histograde.slides.quality import blur
from histograde.slides.quality.blur import MIN_SHARPNESS, sharpness

TISSUE = np.tile(made.tissue(512, 512), (3, 4, 1))


def blurred(pixels, sigma):
    return cv2.GaussianBlur(pixels, (0, 0), sigma)


def test_every_blurred_patch_is_left_out_and_counted(tmp_path):
    pixels = TISSUE.copy()
    for patch in np.s_[:, 256:512], np.s_[1024:1152, 1536:1664]:
        pixels[patch] = blurred(pixels[patch], 4)
    layout = made.layout_of(made.tiled_tiff(tmp_path / "a.tif", pixels, compression="jpeg"), tile_um=128)
    assert (layout.blurred_tiles, len(layout.corners)) == (25, 192 - 25)
    assert not np.isin(layout.corners[:, 0], [256, 384]).any()
    assert layout.tissue_shares.sum() == pytest.approx(1 - 25 / 192, abs=0.01)


def test_few_tiles_of_a_sharp_slide_are_read_twice(tmp_path, monkeypatch):
    looks = []
    monkeypatch.setattr(blur, "sharpness", lambda tile: looks.append(sharpness(tile)) or looks[-1])
    layout = made.layout_of(made.tiled_tiff(tmp_path / "a.tif", TISSUE), tile_um=128)
    assert layout.blurred_tiles == 0
    assert 0 < len(looks) <= 0.05 * len(layout.corners)


def test_a_slide_that_is_all_blurred_is_refused(tmp_path):
    with pytest.raises(SlideError, match="out of focus"):
        made.layout_of(made.tiled_tiff(tmp_path / "a.tif", blurred(TISSUE[:512, :512], 6)))


def test_faintness_is_not_blur():
    faint = (240 - (240 - TISSUE[:224, :224].astype(int)) * 0.1).astype(np.uint8)
    assert sharpness(faint) > 2 * MIN_SHARPNESS > MIN_SHARPNESS > sharpness(blurred(faint, 4))


def test_a_strong_soft_edge_is_not_blur():
    covered = blurred(np.repeat([np.arange(188.0) < 80], 188, axis=0).astype(float), 5)[..., None]
    dense = made.HAEMATOXYLIN + 0.1 * (TISSUE[:188, :188] - made.EOSIN)
    tile = (covered * dense + (1 - covered) * made.GLASS).round().astype(np.uint8)
    assert sharpness(tile) > MIN_SHARPNESS > sharpness(blurred(tile, 5))


def test_real_patches_are_sharp_until_they_are_blurred(shared_data):
    tiles = [resized(read_image(path), 172) for path in sorted(shared_data.glob("gleason_patches/*/*.jpg"))[::5]]
    assert min(sharpness(blurred(tile, 1)) for tile in tiles) > MIN_SHARPNESS
    assert max(sharpness(blurred(tile, sigma)) for tile in tiles for sigma in (3, 10)) < MIN_SHARPNESS

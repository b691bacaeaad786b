import struct

import numpy as np
import pytest
from PIL import Image, ImageCms
from slides import made

import histograde
from histograde.execution.errors import HistogradeError, SlideError
from histograde.features.store import read_bag
from histograde.reviewing.deep_zoom import DeepZoomSlide
from histograde.slides.colour import STAIN_NORMS, colour_map
from histograde.slides.discovery import source_at
from histograde.slides.tiling import Tiling, lay_tiles
from histograde.training.dataset import TileGroup
from histograde.training.tiles.reading import read_tiles

PIXELS = made.on_glass(made.tissue(256, 256), 64)
RESTAINED = (made.GLASS * (PIXELS / made.GLASS) ** np.array([1.1, 1.6, 1.3])).astype(np.uint8)


def red_and_blue_swapped():
    """The profile of a camera that stores blue first."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    struct.pack_into("4s", profile, red, b"bXYZ")
    struct.pack_into("4s", profile, blue, b"rXYZ")
    return bytes(profile)


def corrected(path, icc=None, stain_norm=None):
    with source_at(path).open() as slide:
        layout = lay_tiles(slide, Tiling(tile_um=128), 1.0)
        [tile] = slide.read_tiles(np.array([(0, 0)]), 384, 384)
        return colour_map(slide, layout.corners, layout.side_level0, icc, stain_norm)(tile).astype(int)


@pytest.mark.parametrize("method", STAIN_NORMS)
def test_two_stainings_of_one_section_come_together_and_glass_stays_pale(tmp_path, method):
    one, other = (corrected(made.png(tmp_path / "a.png", each), stain_norm=method) for each in (PIXELS, RESTAINED))
    assert np.abs(one - other).mean() < 0.5 * np.abs(PIXELS.astype(int) - RESTAINED).mean()
    assert one[:60].min() > 230
    assert np.corrcoef(one[64:-64, 64:-64, 1].ravel(), PIXELS[64:-64, 64:-64, 1].ravel())[0, 1] > 0.95


def test_a_stain_that_cannot_be_estimated_fails_the_slide(tmp_path):
    flat = made.on_glass(np.full((256, 256, 3), (200, 150, 190), np.uint8), 64)
    Image.fromarray(np.full((384, 384), 255, np.uint8)).save(mask := tmp_path / "mask.png")
    layout = made.layout_of(path := made.png(tmp_path / "a.png", flat), 1.0, mask=mask)
    with source_at(path).open() as slide, pytest.raises(SlideError, match="stain cannot be estimated"):
        colour_map(slide, layout.corners, layout.side_level0, None, "macenko")


def test_a_profile_is_applied_in_each_format_and_a_bad_one_is_named(tmp_path):
    stored, profile = np.ascontiguousarray(PIXELS[..., ::-1]), red_and_blue_swapped()
    aperio = {"description": "Aperio Image Library\nsynthetic|MPP = 1", "metadata": None}
    Image.fromarray(stored).save(tmp_path / "a.png", icc_profile=profile)
    made.tiled_tiff(tmp_path / "b.tif", stored, iccprofile=profile)
    made.tiled_tiff(tmp_path / "c.svs", stored, iccprofile=profile, **aperio)
    made.png(tmp_path / "none.png", PIXELS)
    for path in tmp_path.iterdir():
        assert np.abs(corrected(path, icc=True) - PIXELS).max() <= 1
        assert (
            np.abs(DeepZoomSlide(source_at(path).open(), icc=True).square(0, 0, 384, 384) - PIXELS.astype(int)).max()
            <= 1
        )
    with pytest.raises(SlideError, match="ICC profile is damaged"):
        corrected(made.tiled_tiff(tmp_path / "bad.tif", PIXELS, iccprofile=profile[:200]), icc=True)


def test_the_settings_are_recorded_and_features_of_other_settings_are_not_mixed_in(tmp_path, tiny_encoder):
    slide = made.tiled_tiff(tmp_path / "a.tif", PIXELS, iccprofile=red_and_blue_swapped())
    bags = {}
    for name, options in {"plain": {}, "icc": {"icc": True}, "macenko": {"stain_norm": "Macenko"}}.items():
        histograde.embed(slide, out=tmp_path / name, encoder=tiny_encoder, tile_um=128, **options)
        bags[name] = read_bag(tmp_path / name / "a.h5")
    assert bags["plain"].settings.identity().endswith(' {"tiling":{"tile_um":128.0,"min_tissue":0.25}}')
    assert (bags["icc"].settings.icc, bags["macenko"].settings.stain_norm) == (True, "macenko")
    for name in "icc", "macenko":
        assert not np.allclose(bags[name].features, bags["plain"].features, rtol=0.01)
    bag = bags["macenko"]
    with source_at(slide).open() as opened:
        [raw] = opened.read_tiles(bag.corners[:1], bag.side_level0, 32)
        expected = colour_map(opened, bag.corners, bag.side_level0, None, "macenko")(raw)
    # A labelled tile gets the colours of its slide's bag, and not ones fitted to the labelled tiles alone.
    [tile] = read_tiles(
        [TileGroup(None, np.zeros(1, int), source_at(slide), bag.corners[:1], bag.side_level0)], bag.settings
    )
    assert (tile == expected).all()
    with pytest.raises(HistogradeError, match="Drop --stain-norm"):
        histograde.embed(slide, out=tmp_path / "more", like=tmp_path / "plain", stain_norm="reinhard")
    with pytest.raises(HistogradeError, match="macenko, reinhard"):
        histograde.embed(slide, out=tmp_path / "more", stain_norm="vahadane")

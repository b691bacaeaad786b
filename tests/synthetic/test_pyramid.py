import numpy as np
import openslide
import pytest

from histograde.synthetic.pyramid import write_pyramid


def test_openslide_reads_an_odd_sized_pyramid(tmp_path):
    pixels = np.full((603, 1001, 3), (230, 170, 200), np.uint8)
    pixels[-160:, -160:] = (60, 30, 120)
    write_pyramid(tmp_path / "a.tiff", pixels, 0.8)
    with openslide.OpenSlide(tmp_path / "a.tiff") as slide:
        assert slide.properties["openslide.vendor"] == "generic-tiff"
        assert slide.level_dimensions == ((1001, 603), (250, 150), (62, 37))
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.8)
        assert float(slide.properties["openslide.mpp-y"]) == pytest.approx(0.8)
        assert "Synthetic" in slide.properties["tiff.ImageDescription"]
        for level, size in enumerate(slide.level_dimensions):
            read = np.asarray(slide.read_region((0, 0), level, size), int)[..., :3]
            assert np.abs(read[2, 2] - pixels[0, 0]).max() < 5
            assert np.abs(read[-3, -3] - pixels[-1, -1]).max() < 15
    assert [path.name for path in tmp_path.iterdir()] == ["a.tiff"]


def test_a_tiny_slide_without_a_resolution(tmp_path):
    write_pyramid(tmp_path / "a.tiff", np.zeros((9, 41, 3), np.uint8), None)
    with openslide.OpenSlide(tmp_path / "a.tiff") as slide:
        assert slide.level_dimensions == ((41, 9), (10, 2))
        assert "openslide.mpp-x" not in slide.properties

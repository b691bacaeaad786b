import numpy as np
import pytest
import tifffile
from PIL import Image

from histograde.execution.errors import SlideError
from histograde.tissue_filter.masks import MaskCoding, open_mask

MARKED = np.zeros((64, 64), bool)
MARKED[:16, 32:] = True


def with_palette(indices, colours):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(colours)
    return image


def coloured(inside, outside):
    return Image.fromarray(np.where(MARKED[..., None], inside, outside).astype(np.uint8))


SAVED = {
    "one-bit.png": Image.fromarray(MARKED),
    "ones.png": Image.fromarray(MARKED.astype(np.uint8)),
    "sixteen-bit.png": Image.fromarray(MARKED.astype(np.uint16) * 256),
    "floats.tif": Image.fromarray(MARKED.astype(np.float32)),
    "blue.png": coloured((0, 0, 255), (0, 0, 0)),
    "painted-layer.png": coloured((0, 255, 0, 128), (255, 255, 255, 0)),
    "opaque.png": coloured((255, 255, 255, 255), (0, 0, 0, 255)),
    "qupath.png": with_palette(MARKED, [255, 255, 255, 200, 0, 0]),
    "white-first.png": with_palette(~MARKED, [255, 255, 255, 0, 0, 0]),
    "lossy.jpg": coloured((255, 255, 255), (0, 0, 0)),
}


def read(path, values=None, box=(0, 0, 256, 256), side=64):
    with open_mask(path, MaskCoding(values), (256, 256)) as mask:
        return mask.under(box, side) > 127


@pytest.mark.parametrize("name", SAVED)
def test_a_mask_reads_the_same_however_it_was_saved(tmp_path, name):
    SAVED[name].save(tmp_path / name)
    assert (read(tmp_path / name) == MARKED).all()


def test_a_tiled_mask_is_read_by_its_red_values_under_the_box(tmp_path):
    tifffile.imwrite(tmp_path / "mask.tiff", np.asarray(coloured((4, 0, 0), (1, 0, 0))), tile=(32, 32))
    assert (read(tmp_path / "mask.tiff", [3, 4], (128, 0, 128, 128), 32) == MARKED[:32, 32:]).all()


def test_values_are_not_read_from_a_jpeg(tmp_path):
    SAVED["lossy.jpg"].save(tmp_path / "mask.jpg")
    with pytest.raises(SlideError, match="Save it as PNG"):
        read(tmp_path / "mask.jpg", [255])

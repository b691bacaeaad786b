"""A TIFF with any of its tags spoilt is read, or refused with a message.

For a longer run, set HISTOGRADE_FUZZ_CASES, and HISTOGRADE_FUZZ_SEED for other cases.
"""

import os
import random
import struct
import tracemalloc

import numpy as np
import tifffile
from PIL import Image
from slides import made

from histograde.execution.errors import SlideError
from histograde.slides.discovery import source_at
from histograde.slides.formats.images import read_image
from histograde.slides.overview import read_thumbnail
from histograde.synthetic.pyramid import write_pyramid

CASES = int(os.environ.get("HISTOGRADE_FUZZ_CASES", 300))
SEED = int(os.environ.get("HISTOGRADE_FUZZ_SEED", 0))
PIXELS = made.tissue(96, 128)
TAGS = (
    254,
    256,
    257,
    258,
    259,
    262,
    266,
    273,
    274,
    277,
    278,
    279,
    281,
    282,
    284,
    296,
    317,
    322,
    323,
    330,
    338,
    339,
    347,
)
VALUES = (0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 32, 255, 4096, 65535, 250_000, 2**31, 2**32 - 1)


def sound_files(folder):
    small = {"tile": (32, 32)}
    planes = {"photometric": "minisblack", "metadata": {"axes": "CYX", "Channel": {"Name": ["Blue", "Green", "Red"]}}}
    write_pyramid(folder / "pyramid.tif", PIXELS, 0.5, tile=32)
    made.svs(folder / "aperio.svs", PIXELS, tile=32)
    made.tiled_tiff(folder / "deep.ome.tif", PIXELS.astype(np.uint16) * 16, compression="zlib", **small)
    made.tiled_tiff(folder / "planes.ome.tif", PIXELS.transpose(2, 0, 1), **planes, **small)
    made.tiled_tiff(folder / "alpha.tif", np.dstack([PIXELS, PIXELS[..., 0]]), compression="lzw", tile=None)
    made.tiled_tiff(folder / "strips.tif", PIXELS, compression="jpeg", tile=None, rowsperstrip=32)
    tifffile.imwrite(folder / "imagej.tif", PIXELS, imagej=True, resolution=(2, 2), metadata={"unit": "um"})
    Image.fromarray(PIXELS).quantize().save(folder / "palette.tif")
    for path in sorted(folder.iterdir()):
        with tifffile.TiffFile(path) as tiff:
            tags = [
                (tag.offset, tag.valueoffset, tag.valuebytecount) for page in tiff.pages for tag in page.aspage().tags
            ]
        yield path.name, path.read_bytes(), tags


def spoil(content, tags, rng):
    content = bytearray(content)
    for entry, value, length in rng.sample(tags, rng.randint(1, 3)):
        match rng.randrange(6):
            case 0:
                struct.pack_into("<H", content, entry, rng.choice(TAGS))
            case 1:
                struct.pack_into("<H", content, entry + 2, rng.randrange(19))
            case 2:
                struct.pack_into("<I", content, entry + 4, rng.choice(VALUES))
            case 3:
                struct.pack_into("<I", content, entry + 8, rng.choice(VALUES))
            case 4:  # after a page's last tag, this is the link to the next page
                struct.pack_into("<I", content, entry + 12, rng.choice((8, *VALUES)))
            case 5:
                content[value + rng.randrange(length)] = rng.randrange(256)
    return content


def read_all(path):
    source = source_at(path)
    assert source.signature()
    with source.open() as slide:
        slide.stated_mpp()
        assert read_thumbnail(slide, 64).pixels.shape[2] == 3
        [tile] = slide.read_tiles(np.array([(0, 0)]), 64, 64)
        assert tile is None or (tile.shape, tile.dtype) == ((64, 64, 3), np.uint8)


def test_spoilt_tags_end_in_pixels_or_a_message(tmp_path):
    files, refused = list(sound_files(tmp_path)), 0
    tracemalloc.start()
    try:
        for case in range(CASES):
            name, content, tags = (rng := random.Random(f"{SEED} {case}")).choice(files)
            (path := tmp_path / name).write_bytes(spoil(content, tags, rng))
            for read in read_all, read_image:
                try:
                    read(path)
                except SlideError:
                    refused += read is read_all
            assert tracemalloc.get_traced_memory()[1] < 2e9, case
    finally:
        tracemalloc.stop()
    assert CASES / 6 < refused < CASES

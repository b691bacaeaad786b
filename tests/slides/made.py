"""Synthetic tissue, and files of it in the formats that scanners and converters write."""

import io
import struct

import cv2
import imagecodecs
import numpy as np
import pydicom
import tifffile
from PIL import Image

from histograde.slides.discovery import source_at
from histograde.slides.tiling import Tiling, lay_tiles

GLASS = 243
EOSIN, HAEMATOXYLIN = np.array([228, 150, 195]), np.array([105, 60, 150])


def tissue(height, width, seed=0):
    """Nuclei on mottled stroma, at about 1 um/px."""
    random = np.random.default_rng(seed)
    nuclei, fibres = (cv2.GaussianBlur(random.standard_normal((height, width), np.float32), (0, 0), s) for s in (2, 1))
    share = (nuclei / nuclei.std() - 0.5).clip(0, 1)[..., None]
    return (EOSIN + share * (HAEMATOXYLIN - EOSIN) + 25 * fibres[..., None]).clip(0, 255).astype(np.uint8)


def glass(height, width):
    return np.full((height, width, 3), GLASS, np.uint8)


def on_glass(pixels, margin=200):
    return np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), constant_values=GLASS)


def png(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)
    return path


def layout_of(path, mpp=None, tile_um=100.0, mask=None, **tiling):
    with source_at(path).open() as slide:
        return lay_tiles(slide, Tiling(tile_um=tile_um, **tiling), mpp, mask)


def tiled_tiff(path, pixels, mpp=1.0, **options):
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "centimeter"} if mpp else {}
    tifffile.imwrite(path, pixels, **{"tile": (128, 128), "photometric": "rgb", **scale, **options})
    return path


def svs(path, pixels, keys="|AppMag = 10|MPP = 1.0", levels=(1, 4), tile=240):
    """As Aperio writes it: JPEG of RGB, not YCbCr, with no marker to say so, and black past the picture's edge."""
    with tifffile.TiffWriter(path) as tiff:
        for step in levels:
            level = cv2.resize(pixels, np.array(pixels.shape[1::-1]) // step, interpolation=cv2.INTER_AREA)
            padded = np.pad(level, ((0, -len(level) % tile), (0, -level.shape[1] % tile), (0, 0)))
            parts = (
                padded[y : y + tile, x : x + tile]
                for y in range(0, len(level), tile)
                for x in range(0, level.shape[1], tile)
            )
            tiff.write(
                map(_unmarked_rgb_jpeg, parts),
                shape=level.shape,
                dtype=np.uint8,
                tile=(tile, tile),
                photometric="rgb",
                compression="jpeg",
                compressionargs={"outcolorspace": "rgb"},
                subsampling=(1, 1),
                description=f"Aperio Image Library\nsynthetic{keys}",
                metadata=None,
            )
    return path


def _unmarked_rgb_jpeg(pixels):
    # The encoder converts nothing when told that the pixels are YCbCr already, and numbers the components as such.
    jpeg = bytes(imagecodecs.jpeg8_encode(pixels, 90, colorspace="ycbcr", outcolorspace="ycbcr", subsampling="444"))
    return jpeg[:2] + jpeg[4 + int.from_bytes(jpeg[4:6], "big") :]


def damage(path, numbers, level=0):
    """Overwrite these stored tiles, and not with zeros, which at a file's end mean that it is cut short."""
    with tifffile.TiffFile(path) as tiff:
        places = [(tiff.pages[level].dataoffsets[n], tiff.pages[level].databytecounts[n]) for n in numbers]
    with path.open("r+b") as file:
        for offset, length in places:
            file.seek(offset)
            file.write(b"\1" * length)


def mirax(path, pixels, corner=(2, 1), side=256, kind="SLIDE_TYPE_BRIGHTFIELD"):
    """`pixels`, set `corner` camera images into a larger, transparent canvas."""
    rows, columns = (length // side for length in pixels.shape[:2])
    across, down = corner[0] + columns + 1, corner[1] + rows + 1
    data, items = bytearray(), []
    for row, column in np.ndindex(rows, columns):
        jpeg = io.BytesIO()
        Image.fromarray(pixels[row * side :, column * side :][:side, :side]).save(jpeg, "jpeg", quality=95)
        items += [(row + corner[1]) * across + column + corner[0], len(data), jpeg.tell(), 0]
        data += jpeg.getvalue()
    start = b"01.02" + b"0" * 32
    pointers = [len(start) + 8, 0, len(start) + 12, 0, len(start) + 20, rows * columns, 0]
    (folder := path.with_suffix("")).mkdir(parents=True)
    path.write_bytes(b"synthetic")
    (folder / "Data0000.dat").write_bytes(data)
    (folder / "Index.dat").write_bytes(start + struct.pack(f"<{len(pointers + items)}i", *pointers, *items))
    lines = f"""[GENERAL] SLIDE_VERSION=01.03 SLIDE_ID={"0" * 32} SLIDE_TYPE={kind} IMAGENUMBER_X={across}
        IMAGENUMBER_Y={down} OBJECTIVE_MAGNIFICATION=10 [DATAFILE] FILE_COUNT=1 FILE_0=Data0000.dat
        [HIERARCHICAL] INDEXFILE=Index.dat HIER_COUNT=1 HIER_0_NAME=Slide~zoom~level HIER_0_COUNT=1
        HIER_0_VAL_0_SECTION=LEVEL NONHIER_COUNT=1 NONHIER_0_NAME=None NONHIER_0_COUNT=1
        [LEVEL] OVERLAP_X=0 OVERLAP_Y=0 MICROMETER_PER_PIXEL_X=1 MICROMETER_PER_PIXEL_Y=1 IMAGE_FORMAT=JPEG
        IMAGE_FILL_COLOR_BGR=0 DIGITIZER_WIDTH={side} DIGITIZER_HEIGHT={side} IMAGE_CONCAT_FACTOR=0"""
    (folder / "Slidedat.ini").write_text("\n".join(lines.split()).replace("~", " "))
    return path


def dicom(path, pixels, series="1.2.3", mpp=1.0, flavour="VOLUME", light="111744", side=128):
    """One file of a series, with just the tags that OpenSlide needs."""

    def item(**tags):
        made = pydicom.Dataset()
        made.update(tags)
        return made

    height, width = pixels.shape[:2]
    frames = pixels.reshape(height // side, side, width // side, side, 3).swapaxes(1, 2)
    tags = item(
        SOPClassUID="1.2.840.10008.5.1.4.1.1.77.1.6",
        SOPInstanceUID=pydicom.uid.generate_uid(),
        SeriesInstanceUID=series,
        ImageType=["ORIGINAL", "PRIMARY", flavour, "NONE"],
        DimensionOrganizationType="TILED_FULL",
        TotalPixelMatrixColumns=width,
        TotalPixelMatrixRows=height,
        TotalPixelMatrixFocalPlanes=1,
        OpticalPathSequence=[item(IlluminationTypeCodeSequence=[item(CodeValue=light)])],
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[item(PixelSpacing=[mpp / 1000] * 2)])],
    )
    tags.set_pixel_data(frames.reshape(-1, side, side, 3), "RGB", 8)
    tags.NumberOfFrames = height * width // side**2
    path.parent.mkdir(parents=True, exist_ok=True)
    tags.save_as(path, enforce_file_format=True)
    return path

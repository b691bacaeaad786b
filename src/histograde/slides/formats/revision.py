"""Tell which files histograde 0.1 misread, so that the features it cached for them are not used.

Only headers are read here, and no native slide library is called, since this runs outside the reader processes.
"""

from contextlib import closing
from pathlib import Path

import tifffile
from PIL import Image

from histograde.execution.errors import SlideError
from histograde.slides.formats.dicom_series import is_dicom, is_series_cut_short, series_of
from histograde.slides.formats.images import ends_in_padding, has_16_bits
from histograde.slides.formats.jpeg_colour import holds_ycbcr, is_colour_jpeg
from histograde.slides.formats.ome import read_ome
from histograde.slides.formats.stored_tiles import SharedFile
from histograde.slides.formats.tiff_structure import TIFFFILE_ERRORS, is_tiff, open_whole_tiff
from histograde.slides.names import IMAGE_EXTENSIONS, extension_of

_JPEG_END = b"\xff\xd9"


def reader_revision(path: Path) -> str:
    """Return what to add to the file's signature: nothing for a kind of file that has always been read as now."""
    try:
        return "2" if _was_misread(path) else ""
    except (OSError, SyntaxError, SlideError, Image.DecompressionBombError, *TIFFFILE_ERRORS):
        return "2"


def _was_misread(path: Path) -> bool:
    if is_dicom(path):
        return is_series_cut_short(series_of(path))
    if is_tiff(path):
        with open_whole_tiff(path) as tiff, closing(SharedFile(path)) as file:
            return _was_misread_tiff(tiff, file)
    if extension_of(path.name) not in IMAGE_EXTENSIONS:
        return False
    with Image.open(path) as image, path.open("rb") as stream:
        stream.seek(-len(_JPEG_END), 2)
        lacks_end = stream.read() != _JPEG_END if image.format == "JPEG" else ends_in_padding(path, image)
        return lacks_end or has_16_bits(image)


def _was_misread_tiff(tiff: tifffile.TiffFile, file: SharedFile) -> bool:
    page = tiff.pages.first
    if page.bitspersample > 8:
        return True
    if tiff.is_svs and any(0 in level.databytecounts for level in tiff.pages):
        return True
    if tiff.is_ome and any(i.rgb_order not in (None, (0, 1, 2)) for i in read_ome(tiff.ome_metadata or "").values()):
        return True
    if not is_colour_jpeg(page) or (tiff.is_ome and page.is_jfif):  # OME tiles' markers were believed
        return False
    return holds_ycbcr(page, file) != (page.photometric == tifffile.PHOTOMETRIC.YCBCR)

"""A slide on disk, before it is opened."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import openslide

from histograde.execution.errors import SlideError
from histograde.slides.base import Slide
from histograde.slides.dicom_series import is_dicom, series_of
from histograde.slides.dicom_slide import open_dicom
from histograde.slides.images import ImageSlide, TileFolder
from histograde.slides.masks import masked_id
from histograde.slides.names import (
    IMAGE_EXTENSIONS,
    PACKED_EXTENSIONS,
    UNSUPPORTED_EXTENSIONS,
    extension_of,
    pictured_id,
    slide_id_of,
)
from histograde.slides.tiff_slide import NotRgbError, TiffSlide
from histograde.slides.tiling import TileLayout, Tiling, lay_tiles
from histograde.slides.whole_slide import WholeSlide

TIFF_EXTENSIONS = (".tif", ".tiff")
MIRAX_INDEX = "Slidedat.ini"
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class SlideSource:
    slide_id: str
    path: Path
    kind: Literal["file", "tiles", "features"]
    mpp: float | None = None  # the user's word, which overrules the file's
    mask: Path | None = None  # the user's tissue mask, which replaces ours

    def open(self) -> Slide:
        if self.kind == "tiles":
            return TileFolder(_without_side_files(tile_files(self.path)))
        extension = extension_of(self.path.name)
        if extension in UNSUPPORTED_EXTENSIONS:
            raise SlideError(f"{extension} files cannot be read. Export it as SVS or as a tiled, pyramidal TIFF.")
        if extension in PACKED_EXTENSIONS:
            raise SlideError(f"{extension} files cannot be read. Unpack it first.")
        if self.path.name == MIRAX_INDEX or (
            extension == ".mrxs" and not (self.path.with_suffix("") / MIRAX_INDEX).is_file()
        ):
            raise SlideError(
                f"A MIRAX slide is a .mrxs file and a folder of the same name, which holds {MIRAX_INDEX}. "
                "One of the two is missing: copy them together."
            )
        if self.path.stat().st_size == 0:
            raise SlideError("The file is empty. Copy it again.")
        if is_dicom(self.path):
            return open_dicom(self.path)
        with self.path.open("rb") as file:
            is_tiff = file.read(4) in _TIFF_MARKS
        vendor = openslide.OpenSlide.detect_format(self.path)
        if is_tiff and vendor in (None, "generic-tiff") and extension != ".ndpi":
            try:
                return TiffSlide(self.path)
            except NotRgbError:
                return WholeSlide(self.path) if vendor else ImageSlide(self.path)
        if vendor is None and extension in IMAGE_EXTENSIONS + TIFF_EXTENSIONS:
            return ImageSlide(self.path)
        return WholeSlide(self.path)

    def lay_tiles(self, slide: Slide, tiling: Tiling) -> TileLayout:
        """The tiles of this source, once it is open as `slide`."""
        return lay_tiles(slide, tiling, self.mpp, self.mask)

    def signature(self) -> str:
        """A digest that changes when the slide does, made without reading gigabytes."""
        digest = hashlib.sha256(bytes(self.path.resolve()))
        if self.kind == "tiles":
            files = tile_files(self.path)
        elif self.path.is_dir():  # a Zarr store, which is refused when it is opened
            files = [self.path]
        else:
            files = [self.path, *self._companions()]
            with self.path.open("rb") as file:
                digest.update(file.read(_SAMPLE_BYTES))
        if self.mask is not None:
            digest.update(self.mask.read_bytes())
        for path in files:
            status = path.stat()
            digest.update(repr((path.name, status.st_size, status.st_mtime_ns)).encode())
        return digest.hexdigest()

    def _companions(self) -> list[Path]:
        """The other files that hold this slide's pixels."""
        if is_dicom(self.path):
            return series_of(self.path)
        match extension_of(self.path.name):
            case ".mrxs":
                return sorted(self.path.with_suffix("").glob("*"))
            case ".vms" | ".vmu":
                return sorted(path for path in self.path.parent.iterdir() if path.name.startswith(self.path.stem))
        return []


def visible_entries(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.iterdir() if not path.name.startswith(".") and path.name not in _SYSTEM_FOLDERS
    )


def tile_files(folder: Path) -> list[Path]:
    return [path for path in visible_entries(folder) if extension_of(path.name) in IMAGE_EXTENSIONS + TIFF_EXTENSIONS]


def _without_side_files(tiles: list[Path]) -> list[Path]:
    names = {slide_id_of(tile.name) for tile in tiles}
    pictured = names | {slide_id_of(tile.absolute().parent.name) for tile in tiles[:1]}
    return [
        tile
        for tile in tiles
        if masked_id(slide_id_of(tile.name)) not in names and pictured_id(tile.name) not in pictured
    ]

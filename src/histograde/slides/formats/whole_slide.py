"""Read the scanners' own formats through OpenSlide, and their JPEG-tiled TIFF levels through the fast reader."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import openslide
import tifffile

from histograde.execution.errors import SlideError
from histograde.slides.base import (
    FLUORESCENCE,
    Corners,
    Pixels,
    Slide,
    TileReader,
    downsamples_of,
    level_for,
    on_white,
    resized,
)
from histograde.slides.formats.jpeg_tiles import is_plain_jpeg, jpeg_level
from histograde.slides.formats.stored_tiles import SharedFile, StoredLevel, StoredTileReader
from histograde.slides.formats.tiff_structure import TIFFFILE_ERRORS, is_tiff, open_whole_tiff
from histograde.slides.formats.tiff_tags import micrometres_in

# Other vendors overlap or offset their stored tiles in ways that only OpenSlide knows.
_PLAIN_TIFF_VENDORS = ("aperio", "generic-tiff")
_SCANNER_PROPERTIES = (
    *("tiff.Model", "aperio.ScanScope ID", "hamamatsu.NDP.S/N", "leica.device-model"),
    *("philips.DICOM_DEVICE_SERIAL_NUMBER", "dicom.ManufacturerModelName", "dicom.DeviceSerialNumber"),
)
_FORMAT_NAMES = {"aperio": "Aperio SVS", "generic-tiff": "tiled TIFF", "mirax": "MIRAX", "dicom": "DICOM"}
_MPP_SOURCES = {"generic-tiff": "TIFF tags", "dicom": "DICOM pixel spacing"}
_NDPI_FILTER_SET, _NDPI_WAVELENGTH = 65434, 65451


def bounds_of(properties: Mapping[str, str]) -> tuple[int, int, int, int] | None:
    left, top, width, height = (int(properties.get(f"openslide.bounds-{n}", 0)) for n in ("x", "y", "width", "height"))
    return (max(left, 0), max(top, 0), width, height) if width and height else None


class WholeSlide(Slide):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._reopening = threading.Lock()
        try:
            self._handle = openslide.OpenSlide(path)
        except openslide.OpenSlideError as error:
            # The names of the file and its folders may identify a patient.
            detail = str(error).replace(str(path), "the file").replace(str(path.with_suffix("")), "its folder")
            detail = detail.replace(f"{path.parent}/", "")
            raise SlideError(f"OpenSlide cannot open it ({detail}). Copy it again, or export it as SVS.") from error
        self.size_level0 = self._handle.dimensions
        # OpenSlide lists a property whose name is not UTF-8, but cannot look it up.
        self._properties = {name: self._handle.properties.get(name, "") for name in self._handle.properties}
        self._own_downsamples = self._handle.level_downsamples
        self._downsamples = downsamples_of(self._handle.level_dimensions)
        vendor = self._properties[openslide.PROPERTY_NAME_VENDOR]
        if self._is_fluorescence(vendor):
            self._handle.close()
            raise SlideError(FLUORESCENCE)
        self.format_name = _FORMAT_NAMES.get(vendor, vendor.capitalize())
        if stated := [self._properties[name] for name in _SCANNER_PROPERTIES if self._properties.get(name)]:
            self.scanner = " ".join(dict.fromkeys([vendor.capitalize(), *stated]))
        self.objective_power = self._number(openslide.PROPERTY_NAME_OBJECTIVE_POWER)
        self._read_pixel_size(vendor)
        if "hamamatsu.XOffsetFromSlideCentre" in self._properties:
            x_nm, y_nm = (self._number(f"hamamatsu.{axis}OffsetFromSlideCentre") or 0 for axis in "XY")
            self.offset_from_glass_centre_um = x_nm / 1000, y_nm / 1000
        self.bounds_level0 = bounds_of(self._properties)
        self._file = SharedFile(path)
        self._jpeg_levels: dict[int, StoredLevel] = {}
        try:
            if is_tiff(path) and vendor not in ("hamamatsu", "dicom"):
                self._read_tiff(vendor)
        except SlideError:
            self.__exit__()
            raise

    @property
    def icc_profile(self) -> bytes | None:  # type: ignore[override]
        return self._handle.read_region((0, 0), 0, (0, 0)).info.get("icc_profile")

    def _read_tiff(self, vendor: str) -> None:
        """Refuse a file that is cut short, and hand the levels of plain JPEG tiles to the fast reader."""
        # tifffile is stricter than OpenSlide, which then reads the file alone.
        with suppress(*TIFFFILE_ERRORS), open_whole_tiff(self._path) as tiff:
            if vendor not in _PLAIN_TIFF_VENDORS:
                return
            tiled = [page for page in tiff.pages if isinstance(page, tifffile.TiffPage) and page.is_tiled]
            lacks_tiles = False
            for level, size in enumerate(self._handle.level_dimensions):
                pages = [page for page in tiled if (page.imagewidth, page.imagelength) == size]
                # OpenSlide rebuilds from the level below each Aperio tile that is missing, or lies over a missing one.
                lacks_tiles |= vendor == "aperio" and any(0 in page.databytecounts for page in pages)
                # With several planes of one size, only OpenSlide knows which is the level.
                if len(pages) == 1 and is_plain_jpeg(pages[0]) and not (level and lacks_tiles):
                    self._jpeg_levels[level] = jpeg_level(pages[0], self._file)

    def _number(self, name: str) -> float | None:
        try:
            return float(self._properties[name]) or None
        except (KeyError, ValueError):
            return None

    def _read_pixel_size(self, vendor: str) -> None:
        across, down = (self._number(f"openslide.mpp-{axis}") for axis in "xy")
        if across:
            self.pixel_size_um, self.mpp_source = (across, down or across), _MPP_SOURCES.get(vendor, "vendor's keys")
            return
        unit = micrometres_in(self._properties.get("tiff.ResolutionUnit", ""))
        across, down = (self._number(f"tiff.{axis}Resolution") for axis in "XY")
        if unit and across:
            self.pixel_size_um, self.mpp_source = (unit / across, unit / (down or across)), "TIFF tags"

    def _is_fluorescence(self, vendor: str) -> bool:
        """Tell whether the file says that it is fluorescence. Tissue finding catches those that do not say."""
        if vendor == "hamamatsu":
            with suppress(*TIFFFILE_ERRORS), tifffile.TiffFile(self._path) as tiff:  # VMS is no TIFF
                tags = tiff.pages.first.tags
                filter_set = str(tags.valueof(_NDPI_FILTER_SET, "")).lower()
                return bool(filter_set and "bright" not in filter_set and tags.valueof(_NDPI_WAVELENGTH))
        return "aperio.Dye" in self._properties or "FLUOR" in self._properties.get("mirax.GENERAL.SLIDE_TYPE", "")

    def tile_reader(self, corners: Corners, side_level0: int, side_px: int) -> TileReader:
        level = level_for(self._downsamples, side_level0 / side_px)
        if level not in self._jpeg_levels:
            return self.openslide_reader(corners, side_level0, side_px)
        downsample = self._downsamples[level]
        return StoredTileReader(self._jpeg_levels[level], corners / downsample, side_level0 / downsample, side_px)

    def openslide_reader(self, corners: Corners, side_level0: int, side_px: int) -> TileReader:
        """Return a reader that goes through OpenSlide, which is slower but serves every format."""
        level = level_for(self._downsamples, side_level0 / side_px)
        side = round(side_level0 / self._downsamples[level])

        def read(index: int) -> Pixels | None:
            # OpenSlide divides by its own downsample, and blurs what does not then fall on a whole pixel.
            x, y = (round(round(n / self._downsamples[level]) * self._own_downsamples[level]) for n in corners[index])
            try:
                return resized(on_white(self._handle.read_region((x, y), level, (side, side))), side_px)
            except openslide.OpenSlideError:
                return self._read_with_new_handle(x, y, level, side, side_px)

        return read

    def _read_with_new_handle(self, x: int, y: int, level: int, side: int, side_px: int) -> Pixels | None:
        """Read again with a private handle, since one damaged tile fails a handle for good and for every thread."""
        with self._reopening:
            try:
                self._handle = openslide.OpenSlide(self._path)
                with openslide.OpenSlide(self._path) as private:
                    return resized(on_white(private.read_region((x, y), level, (side, side))), side_px)
            except openslide.OpenSlideError:
                return None

    def __exit__(self, *error: object) -> None:
        self._handle.close()
        self._file.close()

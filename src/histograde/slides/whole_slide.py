"""Whatever OpenSlide opens. JPEG-tiled TIFF levels are handed to the fast reader."""

import math
import threading
from pathlib import Path

import openslide

from histograde.execution.errors import SlideError
from histograde.slides.base import DOWNSAMPLE_TOLERANCE, Corners, Pixels, Slide, TileReader, on_white, resized
from histograde.slides.jpeg_tiles import JpegLevel, ScaledJpegReader, find_jpeg_levels

# Other vendors overlap or offset their stored tiles in ways that only OpenSlide knows.
_PLAIN_TIFF_VENDORS = ("aperio", "generic-tiff")
_MICROMETRES_IN = {"centimeter": 10_000.0, "inch": 25_400.0}


class WholeSlide(Slide):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._reopening = threading.Lock()
        try:
            self._handle = openslide.OpenSlide(path)
        except openslide.OpenSlideError as error:
            detail = str(error).replace(str(path), "the file")
            raise SlideError(f"OpenSlide cannot open it ({detail}). Copy it again, or export it as SVS.") from error
        self.size_level0 = self._handle.dimensions
        self._properties = dict(self._handle.properties)
        self._downsamples = self._handle.level_downsamples
        self._jpeg_levels: dict[int, JpegLevel] = {}
        if self._properties.get(openslide.PROPERTY_NAME_VENDOR) in _PLAIN_TIFF_VENDORS:
            self._jpeg_levels = find_jpeg_levels(path, self._handle.level_dimensions)
        self._file = path.open("rb", buffering=0)

    def stated_mpp(self) -> float | None:
        across, down = self._mpp_along("x"), self._mpp_along("y")
        if across and down and not math.isclose(across, down, rel_tol=0.05):
            raise SlideError(f"Its pixels are not square ({across:.3g} by {down:.3g} um). If they are, give --mpp.")
        return across or down

    def _mpp_along(self, axis: str) -> float | None:
        try:
            if stated := self._properties.get(f"openslide.mpp-{axis}"):
                return float(stated)
            unit = _MICROMETRES_IN[self._properties["tiff.ResolutionUnit"]]
            return unit / float(self._properties[f"tiff.{axis.upper()}Resolution"])
        except (KeyError, ValueError, ZeroDivisionError):
            return None

    def tile_reader(self, corners: Corners, side_level0: int, side_px: int) -> TileReader:
        level = self._level_for(side_level0 / side_px)
        if level not in self._jpeg_levels:
            return self.openslide_reader(corners, side_level0, side_px)
        downsample = self._downsamples[level]
        return ScaledJpegReader(
            self._file, self._jpeg_levels[level], corners / downsample, side_level0 / downsample, side_px
        )

    def openslide_reader(self, corners: Corners, side_level0: int, side_px: int) -> TileReader:
        """The general path, for any format."""
        level = self._level_for(side_level0 / side_px)
        side = round(side_level0 / self._downsamples[level])

        def read(index: int) -> Pixels | None:
            x, y = corners[index].tolist()
            try:
                return resized(on_white(self._handle.read_region((x, y), level, (side, side))), side_px)
            except openslide.OpenSlideError:
                return self._read_afresh(x, y, level, side, side_px)

        return read

    def _read_afresh(self, x: int, y: int, level: int, side: int, side_px: int) -> Pixels | None:
        """One damaged tile fails a handle for good, and for every thread, so only a private one tells whose it was."""
        with self._reopening:
            try:
                self._handle = openslide.OpenSlide(self._path)
                with openslide.OpenSlide(self._path) as private:
                    return resized(on_white(private.read_region((x, y), level, (side, side))), side_px)
            except openslide.OpenSlideError:
                return None

    def _level_for(self, downsample: float) -> int:
        """The smallest level that need not be enlarged."""
        fitting = [level for level, own in enumerate(self._downsamples) if own <= downsample * DOWNSAMPLE_TOLERANCE]
        return max(fitting, default=0)

    def __exit__(self, *error: object) -> None:
        self._handle.close()
        self._file.close()

"""Read a label mask, which is a picture of the whole slide, at any size, whose values are classes."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from histograde.cohort.annotations.annotation import NO_CLASS, Annotation, Shares
from histograde.cohort.annotations.classes import ClassMap, quoted_list
from histograde.cohort.annotations.mask_files import Raster, read_raster
from histograde.execution.errors import HistogradeError, SlideError
from histograde.slides.base import Corners

_CHECKED_WIDTH_PX = 1024
_TILE_PX = 32
_PROPORTION_TOLERANCE = 0.005


class LabelMask(Annotation):
    """A LabelMask holds no pixels between calls, so that a cohort's masks can all be checked first."""

    def __init__(self, path: Path, class_map: ClassMap) -> None:
        self._path = path
        self._class_map = class_map
        classes = self._classes(read_raster(path, _CHECKED_WIDTH_PX))
        self.notes = [] if classes.max() > NO_CLASS else [f"{path.name}: every value in it is ignored."]

    def shares(
        self, corners: Corners, side_level0: int, size_level0: tuple[int, int], origin: tuple[int, int] = (0, 0)
    ) -> Shares:
        count = len(self._class_map.scale.tile_classes)
        return mask_shares(self._path, self._classes, count, corners, side_level0, size_level0)

    def _classes(self, raster: Raster) -> NDArray[np.int64]:
        """Return the class of each of the raster's values."""
        classes = {value: self._class_map.of_mask_value(value) for value in raster.values}
        if unknown := [value for value, index in classes.items() if index is None]:
            patterns = " Once the others are given, 3, 4 and 5 are read as patterns, unless another number is one."
            raise HistogradeError(
                f"Masks are coded in many ways, and this one holds {quoted_list(unknown)}. "
                + self._class_map.advice(unknown[0])
                + (patterns if self._class_map.scale.scoring == "gleason" else "")
            )
        return np.array(list(classes.values()), np.int64)


def mask_shares(
    path: Path,
    classify: Callable[[Raster], NDArray[np.int64]],
    count: int,
    corners: Corners,
    side_level0: int,
    size_level0: tuple[int, int],
) -> Shares:
    """Return each tile's share of `count` classes, where `classify` gives the class of each of the mask's values."""
    try:
        raster = read_raster(path, _TILE_PX * size_level0[0] / side_level0)
        classes = classify(raster).astype(np.int16)
        _check_proportion(raster.size, size_level0)
    except HistogradeError as error:
        raise SlideError(f"{path.name}: {error}") from error
    painted = np.full(raster.pixels.shape, NO_CLASS, np.int16)
    for value, index in zip(raster.values, classes, strict=True):
        painted[raster.pixels == value] = index
    across, down = np.divide(raster.size, size_level0) / raster.step
    return pixel_shares(painted, count, corners, side_level0, (across, down))


def pixel_shares(
    classes: NDArray[np.signedinteger], count: int, corners: Corners, side_level0: int, zoom: tuple[float, float]
) -> Shares:
    """Return each tile's share of `count` classes from a picture with `zoom` pixels to each level-0 pixel."""
    (across, down), shares = zoom, np.zeros((len(corners), count))
    for row, (x, y) in zip(shares, np.asarray(corners).tolist(), strict=True):
        columns, widths = _span(x * across, side_level0 * across, classes.shape[1])
        rows, heights = _span(y * down, side_level0 * down, classes.shape[0])
        weights = np.outer(heights, widths).ravel()
        row[:] = np.bincount(classes[rows, columns].ravel() - NO_CLASS, weights, count + 1)[1:]
    return shares


def _check_proportion(size: tuple[int, int], size_level0: tuple[int, int]) -> None:
    (width, height), (slide_width, slide_height) = size, size_level0
    rounding = 1 / width + 1 / height
    if abs(width * slide_height / (height * slide_width) - 1) > _PROPORTION_TOLERANCE + rounding:
        raise HistogradeError(
            f"At {width:,} by {height:,} px it is not in proportion to the slide's {slide_width:,} by "
            f"{slide_height:,}. Export a mask of the whole slide."
        )


def _span(start: float, length: float, limit: int) -> tuple[slice, NDArray[np.float64]]:
    """Return the pixels that an interval covers, and the share of the interval that lies in each."""
    first, last = (min(max(edge, 0), limit) for edge in (math.floor(start), math.ceil(start + length)))
    edges: NDArray[np.float64] = np.clip(np.arange(first, last + 1.0), start, start + length)
    return slice(first, last), (edges[1:] - edges[:-1]) / length

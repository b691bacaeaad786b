"""Save slides that Python holds as arrays to the cache, so that they are then read as any other slide is."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from openslide import OpenSlide
from PIL import Image

from histograde.execution.cache import cache_entry, cache_file, is_cached
from histograde.execution.digests import digest
from histograde.execution.errors import HistogradeError, kind_of
from histograde.execution.files import cache_folder
from histograde.slides.base import on_white
from histograde.slides.names import file_stem, slide_id_of

_TAKEN = (
    "a path, an OpenSlide, a picture, tiles as a (tiles, height, width, 3) uint8 array, or features as a "
    "(tiles, width) array of floats, alone or as a tuple with their (tiles, 2) coordinates"
)


def slide_paths(slides: Any) -> list[Path]:
    """Return a path for each slide in a list of paths and OpenSlides, or in a mapping from slide id to slide."""
    if isinstance(slides, Mapping):
        return [slide_path(slide, str(slide_id)) for slide_id, slide in slides.items()]
    is_list = isinstance(slides, Iterable) and getattr(slides, "ndim", 1) == 1 and not isinstance(slides, str)
    listed = list(slides) if is_list else [slides]
    for slide in listed:
        if not isinstance(slide, str | os.PathLike | OpenSlide):
            raise HistogradeError(
                f"A slide is {kind_of(slide)}, with no id. Give paths, or a mapping from each slide's id to its "
                "array of features or tiles."
            )
    return [slide_path(slide, None) for slide in listed]


def slide_path(slide: Any, slide_id: str | None) -> Path:
    """Return the slide's own file, or a file in the cache that is named `slide_id` and holds its array."""
    if isinstance(slide, OpenSlide):
        slide = os.fsdecode(slide._filename)  # it has no public name, and readers in other processes need the file
    if isinstance(slide, str | os.PathLike):
        if slide_id is not None and slide_id_of(slide_id) != slide_id_of(Path(slide).name):
            raise HistogradeError(
                f"The id of {slide} is its name, not '{slide_id}'. For another id, give a table with a path column."
            )
        return Path(slide)
    name = slide_id_of("slide" if slide_id is None else slide_id)
    if not name.strip() or file_stem(name) != name:
        raise HistogradeError(f"'{name}' cannot be a slide's id. Give one with no slash, and no dot at its start.")
    coords = None
    if isinstance(slide, tuple) and len(slide) == 2 and _array(slide[0]).ndim == 2:
        slide, coords = slide[0], _array(slide[1])
    array = _array(slide)
    is_rgb = array.dtype == np.uint8 and array.ndim in (3, 4) and array.shape[-1] == 3
    is_features = array.ndim == 2 and array.dtype.kind == "f"
    if not (is_rgb or is_features) or not array.size:
        found = f"an array of {array.dtype} with the shape {array.shape}" if array.ndim else kind_of(slide)
        raise HistogradeError(f"The slide '{name}' is {found}. Give {_TAKEN}.")
    if coords is not None and (coords.shape != (len(array), 2) or coords.dtype.kind not in "iuf"):
        raise HistogradeError(f"The coordinates of '{name}' are not an x and a y for each of its {len(array):,} tiles.")
    return _cached(name, array, coords)


def is_from_array(path: Path) -> bool:
    """Return whether this file or folder holds an array. That is one slide, and its features state no encoder."""
    return path.absolute().parent.parent == cache_folder("arrays").absolute()


def _array(value: Any) -> NDArray[Any]:
    if isinstance(value, Image.Image):
        return on_white(value)
    if hasattr(value, "detach"):  # a tensor, which may be on a GPU or in a precision that NumPy lacks
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    if isinstance(value, list | tuple):
        value = [_array(each) for each in value]
        if len({each.shape for each in value}) > 1:
            raise HistogradeError("The tiles of one slide differ in size. Give them all one size.")
    return np.asarray(value)


def _cached(name: str, array: NDArray[Any], coords: NDArray[Any] | None) -> Path:
    content = [
        part for each in (array, coords) if each is not None for part in (f"{each.dtype}{each.shape}", each.tobytes())
    ]
    folder = cache_folder("arrays") / digest(name, *content)[:32]
    path = folder / (name + {2: ".h5", 3: ".png", 4: ""}[array.ndim])
    if not is_cached(path):
        with (cache_entry if array.ndim == 4 else cache_file)(path) as temporary:
            _write(temporary, array, coords)
    return path


def _write(path: Path, array: NDArray[Any], coords: NDArray[Any] | None) -> None:
    if array.ndim == 2:
        with h5py.File(path, "w", locking=False) as file:
            file.update({"features": array} if coords is None else {"features": array, "coords": coords})
    elif array.ndim == 3:
        Image.fromarray(array).save(path, "PNG", compress_level=1)
    else:
        for number, tile in enumerate(array):
            Image.fromarray(tile).save(path / f"{number:06d}.png", compress_level=1)

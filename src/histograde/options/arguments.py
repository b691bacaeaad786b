"""Turn what a Python caller gives into the paths and names that a command line would give."""

import os
import tempfile
from pkgutil import resolve_name
from typing import Any, get_args, get_origin

from histograde.execution.errors import HistogradeError
from histograde.execution.files import cache_folder

IN_CACHE = "<a new folder in the cache>"  # the default of `out` in Python; a command needs --out


def converted_argument(name: str, value: Any, hint: Any, from_object: str | None) -> Any:
    """Return `value` as the workflows take it. Where a path is taken and `value` is of no allowed type, refuse it."""
    if value is None or isinstance(value, str | os.PathLike):
        return value
    if from_object is not None:
        return resolve_name(from_object)(value)
    kinds = [get_origin(member) or member for member in get_args(hint)]
    if os.PathLike in kinds and not isinstance(value, tuple(kinds)):
        others = "".join(
            f", or a {kind.__name__.removesuffix('Like')}"
            for kind in kinds
            if kind not in (str, os.PathLike, type(None))
        )
        raise HistogradeError(f"`{name}` is a {type(value).__name__}. Give a path or a name as text{others}.")
    return value


def new_result_folder(command: str) -> str:
    (results := cache_folder("results")).mkdir(parents=True, exist_ok=True)
    return tempfile.mkdtemp(prefix=f"{command}-", dir=results)

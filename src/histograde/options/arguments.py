"""Turn what a Python caller gives into the paths and names that a command line would give."""

import os
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral, Real
from pkgutil import resolve_name
from typing import Any, get_args, get_origin

from histograde.execution.errors import HistogradeError, kind_of
from histograde.execution.files import cache_folder

IN_CACHE = "<a new folder in the cache>"  # the default of `out` in Python; a command needs --out

_WORDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    os.PathLike: "a path or a name",
    Mapping: "a mapping",
    Sequence: "a list",
    Collection: "a list",
}


def converted_argument(name: str, value: Any, hint: Any, from_object: str | None) -> Any:
    """Return `value` as the workflows take it, or refuse it if it is of no type that `hint` allows."""
    if hint is Any:
        return value
    if getattr(value, "ndim", None) == 0:  # a NumPy scalar, which JSON cannot hold
        value = value.item()
    if from_object is not None and not isinstance(value, str | os.PathLike):
        return resolve_name(from_object)(value)
    members = {get_origin(member) or member: member for member in get_args(hint) or [hint] if member is not type(None)}
    if int in members and isinstance(value, float) and value.is_integer():
        return int(value)
    if str in members and os.PathLike not in members and isinstance(value, os.PathLike):
        return os.fspath(value)
    if any(_is_a(value, kind) for kind in members.keys() - {Sequence, Collection}):
        return value
    listed = members.get(Sequence) or members.get(Collection)
    if listed and isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        if get_args(listed) == (str,):
            return list(map(str, value))
        # A Series of grades is no list of tables, though it may hold nothing but text.
        if get_args(listed) == (int,) or isinstance(value, list | tuple):
            return [converted_argument(name, each, get_args(listed)[0], None) for each in value]
    taken = [
        _WORDS.get(kind) or f"a {kind.__name__.removesuffix('Like')}"
        for kind in members
        if kind is not Iterable and not (kind is str and os.PathLike in members)
    ]
    raise HistogradeError(f"`{name}` is {kind_of(value)}. Give {', or '.join(taken)}.")


def new_result_folder(command: str) -> str:
    (results := cache_folder("results")).mkdir(parents=True, exist_ok=True)
    return tempfile.mkdtemp(prefix=f"{command}-", dir=results)


def _is_a(value: object, kind: type) -> bool:
    if kind is bool:
        return isinstance(value, Integral) and value in (0, 1)
    if kind in (int, float):
        return isinstance(value, Integral if kind is int else Real) and not isinstance(value, bool)
    return isinstance(value, kind)

"""Read a pandas DataFrame as the rows of text that a file of it would hold."""

import numbers
from collections.abc import Iterator
from typing import Any

import pandas as pd

from histograde.cohort.sheets import Sheet


def frame_sheet(frame: Any) -> Sheet:
    """Return the frame as a Sheet whose first row is its header. An index of names or of text counts as a column."""
    if frame.index.names == [None] and pd.api.types.is_string_dtype(frame.index) and "id" not in frame.columns:
        frame = frame.rename_axis("id")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame.copy()
    header = [
        " ".join(map(_cell_text, name)) if isinstance(name, tuple) else _cell_text(name) for name in frame.columns
    ]

    def rows() -> Iterator[list[str]]:
        yield header
        for values in frame.itertuples(index=False, name=None):
            yield list(map(_cell_text, values))

    return Sheet("", [header], rows)


def _cell_text(value: Any) -> str:
    if pd.isna(value) is True:
        return ""
    # One missing value turns a column of whole numbers into floats.
    is_whole = isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral) and float(value).is_integer()
    return str(int(value) if is_whole else value)

"""Write a report's figures and tables as files of their own, for a paper."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from histograde.evaluation.intervals import Estimate
from histograde.execution.files import atomic_file
from histograde.execution.spreadsheet import write_csv
from histograde.reports.page import data_uri, figure_svg

FIGURES, TABLES = EXPORT_FOLDERS = "figures", "tables"
PRINT_DOTS_PER_INCH = 300


@dataclass(frozen=True)
class Exports:
    """Exports writes under `folder`, with `prefix` before each file's name. With no folder it writes nothing."""

    folder: Path | None = None
    prefix: str = ""

    def figure(self, name: str, figure: Figure) -> str:
        """Write `figures/<name>.svg` and `.png`, and return the figure as a data URI for the page."""
        svg = figure_svg(figure)
        if self.folder is not None:
            with atomic_file(self.folder / FIGURES / f"{self.prefix}{name}.svg") as temporary:
                temporary.write_bytes(svg)
            with atomic_file(self.folder / FIGURES / f"{self.prefix}{name}.png") as temporary:
                figure.savefig(temporary, format="png", dpi=PRINT_DOTS_PER_INCH, metadata={"Software": None})
        return data_uri(svg, "image/svg+xml")

    def table(self, name: str, rows: Iterable[Mapping[str, object]]) -> None:
        """Write `tables/<name>.csv`, if there are rows. NaN is written as an empty cell."""
        if self.folder is not None and (cells := [{key: _cell(row[key]) for key in row} for row in rows]):
            columns = list(dict.fromkeys(column for row in cells for column in row))
            write_csv(self.folder / TABLES / f"{self.prefix}{name}.csv", columns, cells)


NO_EXPORTS = Exports()


def estimate_cells(**estimates: Estimate | None) -> dict[str, float | None]:
    """Return the cells `<name>`, `<name>_low` and `<name>_high` of each estimate."""
    cells: dict[str, float | None] = {}
    for name, estimate in estimates.items():
        values = (estimate.value, estimate.low, estimate.high) if estimate else (None, None, None)
        cells |= dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
    return cells


def _cell(value: object) -> object:
    if not isinstance(value, float):
        return value
    return round(float(value), 6) if value == value else None

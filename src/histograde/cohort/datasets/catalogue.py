"""The layouts that LABELS knows by name, or by their own tables."""

from collections.abc import Sequence
from pathlib import Path

from histograde.cohort.datasets.diagset import DIAGSET
from histograde.cohort.datasets.gleason2019 import GLEASON2019
from histograde.cohort.datasets.layout import Layout, Request
from histograde.cohort.datasets.panda import PANDA
from histograde.cohort.datasets.sicap import SICAPV2
from histograde.cohort.datasets.tcga import TCGA_PRAD
from histograde.cohort.datasets.zurich import ZURICH
from histograde.cohort.labels import ColumnNames, SlideRow, read_labels
from histograde.cohort.table import header_key
from histograde.execution.errors import HistogradeError, Problems
from histograde.execution.files import PathLike
from histograde.execution.progress import log
from histograde.scales.scale import Scale

LAYOUTS = (PANDA, SICAPV2, ZURICH, GLEASON2019, DIAGSET, TCGA_PRAD)
NAMES = ", ".join(layout.name for layout in LAYOUTS)


def layout_named(name: PathLike) -> Layout | None:
    """`./panda` is a path, and `panda` a name unless a file is called so."""
    if Path(name).name != str(name) or Path(name).is_file():
        return None
    return next((layout for layout in LAYOUTS if header_key(layout.name) == header_key(str(name))), None)


def layout_of(labels: PathLike, scale: Scale, columns: ColumnNames) -> tuple[Layout, Path | None] | None:
    """The layout that `labels` stands for, with its own table if that is what was given. None for any other table."""
    path = Path(labels)
    if layout := layout_named(labels):
        if scale.scoring != "gleason":
            raise HistogradeError(f"{layout.name} is graded by Gleason score. Give --scale gleason.")
        return layout, None
    if not path.suffix and not path.exists():
        raise HistogradeError(f"'{labels}' is not a table. Give a CSV or xlsx file, a TOML file, or one of: {NAMES}.")
    owner = next((each for each in LAYOUTS if scale.scoring == "gleason" and each.owns(path, columns)), None)
    return (owner, path) if owner else None


def read_true_grades(
    path: Path, scale: Scale, problems: Problems, columns: ColumnNames, slide_ids: Sequence[str]
) -> list[SlideRow]:
    """As `read_labels`, and also a data set's own table. TCGA's lists patients, so it gives rows for `slide_ids`."""
    known = layout_of(path, scale, columns) if path.is_file() else None
    if known is None:
        return read_labels(path, scale, problems, columns)
    listed = known[0].read(Request((), scale, problems, path, columns, known_ids=slide_ids))
    for warning in listed.warnings:
        log.warning("%s", warning)
    return listed.rows

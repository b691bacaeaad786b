"""`histograde inspect`: what the slides are, and whether they fit the table, before any long work."""

import os
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from histograde.cohort.inputs import Inputs, Slides, gather_slides, read_cohort
from histograde.cohort.labels import ColumnNames, SlideRow, read_labels
from histograde.encoders.runtime import choose_hardware
from histograde.execution.errors import HistogradeError, Problems, SlideError
from histograde.execution.files import PathLike, atomic_file, claim_output
from histograde.execution.parallel import ordered_map
from histograde.execution.progress import progress
from histograde.features.estimate import embedding_seconds, measured_rate
from histograde.features.examination import Findings, examine
from histograde.features.readers import Readers
from histograde.features.reading import reason_for
from histograde.features.store import read_bag
from histograde.grader.flaws import scan_flaws
from histograde.reports.inspection import InspectedSlide, Inspection, Status, write_inspection
from histograde.scales.builtin import BUILT_IN, GLEASON
from histograde.scales.load import load_scale
from histograde.scales.scale import Scale
from histograde.slides.discovery import find_slides
from histograde.slides.names import file_stem
from histograde.slides.sources import SlideSource
from histograde.slides.tiling import Tiling

_MOST_PICTURES = 150  # of the sound slides, and as many again of the others
_ODD_MPP = 3.0  # scans at 20x and at 40x are often mixed
_SPLITS = ("train", "val", "test")
_NO_GRADE = "no grade"


@dataclass(frozen=True)
class InspectResult(Inspection):
    report: Path | None = None
    table: Path | None = None  # slides.csv


def inspect(
    slides: Slides,
    *,
    labels: PathLike | None = None,
    out: PathLike | None = None,
    scale: PathLike | Scale | None = None,
    grades: str | Sequence[str] | None = None,
    tile_um: float | None = None,
    min_tissue: float | None = None,
    mpp: float | None = None,
    masks: PathLike | None = None,
    folders: str = "auto",
    encoder: PathLike | None = None,
    device: str = "auto",
    by_patient: bool = False,
    table: PathLike | None = None,
    label: str | None = None,
    slide_column: str | None = None,
    patient_column: str | None = None,
    split_column: str | None = None,
) -> InspectResult:
    """Find each slide's tissue and tiles, and embed nothing. Print the result to see it as a table.

    The faults of the table come back in `problems`. With no `scale`, the built-in one that reads most of
    `labels` is taken. `out` gets `report.html`, `slides.csv` and `masks/`.
    """
    paths = [Path(slides)] if isinstance(slides, str | os.PathLike) else [Path(path) for path in slides]
    problems, columns = Problems(), ColumnNames(slide_column, label, patient_column, split_column)
    known, warnings = _scale_of(labels, scale, grades, columns)
    if labels is not None and known is not None:
        inputs = read_cohort(
            paths,
            labels,
            known,
            problems,
            columns=columns,
            mpp=mpp,
            folders=folders,
            by_patient=by_patient,
            table=table,
            masks=masks,
        )
    else:
        inputs = gather_slides(paths, labels or table, problems, mpp=mpp, folders=folders, columns=columns, masks=masks)
    if not inputs.rows and (labels or table or not inputs.sources):
        problems.refuse_if_any()
    asked = {name: value for name, value in {"tile_um": tile_um, "min_tissue": min_tissue}.items() if value is not None}
    tiling = Tiling(**{"tile_um": (known or Tiling()).tile_um, **asked})
    hardware, folder = choose_hardware(device), None if out is None else Path(out)
    if folder is not None:
        claim_output(folder, "inspect")
    rate = None if encoder is None else measured_rate(encoder, hardware)

    examined = _with_odd_resolutions(list(_examined(inputs.sources, tiling, folder)))
    unmatched = _unmatched(paths, inputs, mpp, folders) if inputs.rows else []
    listed = [_with_row(slide, inputs.rows.get(slide.slide_id), known) for slide in examined + unmatched]
    usable = [inputs.rows[s.slide_id] for s in examined if s.slide_id in inputs.rows and s.status != "failed"]
    scanned = [slide.findings for slide in examined if slide.findings.reading_seconds]
    seconds, basis = embedding_seconds(
        sum(found.tiles for found in scanned), sum(found.reading_seconds for found in scanned), rate, hardware
    )
    result = InspectResult(
        listed,
        _lines_of(problems),
        warnings + inputs.warnings,
        tiling.tile_um,
        _grades_by_split(usable, known) if known and labels else {},
        {split: len({row.patient for row in usable if row.split == split}) for split in _SPLITS},
        seconds if scanned else 0.0,
        basis,
    )
    if folder is None:
        return result
    write_inspection(folder / "report.html", folder / "slides.csv", result)
    return replace(result, report=folder / "report.html", table=folder / "slides.csv")


def _scale_of(
    labels: PathLike | None, scale: PathLike | Scale | None, grades: str | Sequence[str] | None, columns: ColumnNames
) -> tuple[Scale | None, list[str]]:
    if scale is not None or grades is not None:
        return load_scale(scale, grades), []
    if labels is None:
        return None, []
    if not Path(labels).is_file() or Path(labels).suffix.lower() == ".toml":
        likeliest = GLEASON  # as are all the public layouts
    else:
        graded = Counter[str]()
        for name, candidate in BUILT_IN.items():
            with suppress(HistogradeError):
                graded[name] = sum(row.grade is not None for row in read_labels(labels, candidate, Problems(), columns))
        if not graded.total():
            return None, ["No built-in scale reads the table's grades. Give --scale or --grades to have them checked."]
        likeliest = BUILT_IN[graded.most_common(1)[0][0]]
    return likeliest, [f"The grades were read on the {likeliest.name} scale. Give --scale if that is wrong."]


def _examined(sources: Sequence[SlideSource], tiling: Tiling, folder: Path | None) -> Iterator[InspectedSlide]:
    pictures = Counter[bool]()
    # With no encoder to make room for, every core may read.
    with closing(Readers(feeding_gpu=True)) as readers, progress("Inspecting", len(sources)) as advance:

        def look_at(source: SlideSource) -> Findings:
            try:
                if source.kind == "features":
                    return _of_features(source)
                return readers.call(examine, readers.visit(source).visit, tiling, folder is not None, whole=True)
            except (SlideError, OSError) as error:
                return Findings(failure=reason_for(error))

        count = readers.reading + readers.laying
        with ThreadPoolExecutor(count) as pool:
            for source, found in zip(sources, ordered_map(pool, look_at, sources, 2 * count), strict=True):
                if folder is not None and source.mask is None:
                    _write_mask(folder / "masks" / f"{file_stem(source.slide_id)}_mask.png", found.mask)
                status, reason = _verdict(found)
                pictures[status == "ready"] += bool(found.picture)
                picture = found.picture if pictures[status == "ready"] <= _MOST_PICTURES else b""
                kept = replace(found, picture=picture, mask=b"")
                yield InspectedSlide(source.slide_id, status, reason, kept, source.path, source.mask)
                advance(1)


def _of_features(source: SlideSource) -> Findings:
    bag = read_bag(source.path, source.mpp)
    return Findings(
        format=f"features of {bag.settings.encoder.name}",
        mpp=bag.mpp,
        mpp_source="" if bag.mpp is None else "feature file",
        tiles=len(bag.features),
        tissue_share=None if bag.settings.made_by else bag.tissue_share,
        blurred_tiles=bag.blurred_tiles,
        damaged_tiles=bag.damaged_tiles,
    )


def _verdict(found: Findings) -> tuple[Status, str]:
    if found.failure:
        return "failed", found.failure
    share = 1.0 if found.tissue_share is None else found.tissue_share
    flaws = scan_flaws(found.tiles, found.damaged_tiles, found.blurred_tiles, share)
    return "check" if flaws else "ready", " ".join(flaws)


def _write_mask(path: Path, content: bytes) -> None:
    if not content:
        path.unlink(missing_ok=True)  # an earlier run's must not outlive its slide
        return
    with atomic_file(path) as temporary:
        temporary.write_bytes(content)


def _with_odd_resolutions(slides: list[InspectedSlide]) -> list[InspectedSlide]:
    """A tag that is wrong tenfold can be plausible alone, but not among its cohort."""
    mpps = {slide.slide_id: slide.findings.mpp for slide in slides if slide.findings.mpp and slide.status != "failed"}
    usual = statistics.median_low(mpps.values()) if mpps else 1.0
    note = f"Its um/px is far from the others' ({usual:.3g}). If it is wrong, give the true one in the table."
    return [
        slide
        if slide.findings.mpp_source == "given" or 1 / _ODD_MPP <= mpps.get(slide.slide_id, usual) / usual <= _ODD_MPP
        else replace(slide, status="check", reason=f"{slide.reason} {note}".strip())
        for slide in slides
    ]


def _unmatched(paths: Sequence[Path], inputs: Inputs, mpp: float | None, folders: str) -> list[InspectedSlide]:
    """The rows that have no slide and the slides that have no row: all of them, where messages name the first few."""
    taken, matched = {source.path.resolve() for source in inputs.sources}, {s.slide_id for s in inputs.sources}
    on_disk = find_slides(paths, Problems(), folders=folders, expected_ids=inputs.rows, has_mpp=mpp is not None)
    spare = [source for source in on_disk if source.path.resolve() not in taken]
    present = matched | {source.slide_id for source in spare}
    absent = [InspectedSlide(name, "not on disk", "", Findings()) for name in inputs.rows if name not in present]
    return absent + [
        InspectedSlide(source.slide_id, "failed", "Another slide has the same id.", Findings(), source.path)
        if source.slide_id in inputs.rows and source.slide_id not in matched
        else InspectedSlide(source.slide_id, "not in table", "", Findings(), source.path)
        for source in spare
    ]


def _with_row(slide: InspectedSlide, row: SlideRow | None, scale: Scale | None) -> InspectedSlide:
    if row is None or slide.status == "not in table":
        return slide
    grade = None if scale is None or row.grade is None else scale.grades[row.grade]
    return replace(slide, patient_id=row.patient_id, grade=grade, split=row.split)


def _grades_by_split(rows: Sequence[SlideRow], scale: Scale) -> dict[str, dict[str, int]]:
    counts = Counter((row.split, _NO_GRADE if row.grade is None else scale.grades[row.grade]) for row in rows)
    names = [*scale.grades, *[_NO_GRADE] * any(row.grade is None for row in rows)]
    present = {row.split for row in rows}
    return {split: {name: counts[split, name] for name in names} for split in _SPLITS if split in present}


def _lines_of(problems: Problems) -> list[str]:
    try:
        problems.refuse_if_any()
    except HistogradeError as error:
        heading, *lines = str(error).split("\n  - ")
        return lines or [heading]
    return []

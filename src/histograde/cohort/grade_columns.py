"""Find the columns of a table that hold the grade, and read one grade from them for each row."""

from collections.abc import Sequence
from dataclasses import replace

from histograde.cohort import columns as usual
from histograde.cohort.cells import MISSING_VALUES
from histograde.cohort.pattern_columns import check_not_patterns
from histograde.cohort.table import Column, Row, Table
from histograde.execution.errors import HistogradeError
from histograde.execution.progress import log
from histograde.scales import gleason
from histograde.scales.scale import ParsedGrade, Scale
from histograde.scales.spelling import spelling_key

# A column, or the two that hold the primary and the secondary pattern.
Source = tuple[str, ...]

_PAIR = (usual.PRIMARY.role, usual.SECONDARY.role)
_ROWS_TO_EXPECT_LOW_GROUPS = 20


class Disagreement(HistogradeError):
    """Two columns give one slide different grades."""


def grade_columns(scale: Scale, label: str | None) -> list[Column]:
    """Return the columns to look for. `label` names one, or on the Gleason scale the two patterns' as "A,B"."""
    if label is not None:
        names = label.split(",")
        if scale.scoring != "gleason" or len(names) != 2:
            return [usual.named(usual.GRADE, label)]
        # The comma may also be part of one column's name.
        return [Column(role, (name,)) for role, name in zip((*_PAIR, "grade"), (*names, label), strict=True)]
    singles, others = [usual.GRADE], [usual.LOOSE_GRADE]
    if scale.scoring == "gleason":
        singles += [usual.GRADE_GROUP, usual.GLEASON_SCORE]
        others += [usual.PRIMARY, usual.SECONDARY]
    # A role for each name, since every such column is read and checked against the others.
    return [Column(name, (name,)) for column in singles for name in column.names] + others


class GradeReader:
    """A GradeReader reads a row's grade from every grade column of a table that was read with `grade_columns`."""

    def __init__(self, table: Table, scale: Scale, label: str | None, *, guessed: bool = False) -> None:
        """Find the grade columns. `guessed` says that `label` was found by its name, and not given by the user."""
        self._scale = scale
        self._sources = grade_sources(table, scale, label)
        if not self._sources:
            raise table.missing(usual.named(usual.GRADE, label))
        if scale.scoring == "gleason" and all(len(source) == 1 for source in self._sources):
            check_not_patterns(table, [name for (name,) in self._sources], label is not None and not guessed)
        self._known: dict[tuple[tuple[str, ...], ...], ParsedGrade | None] = {}
        self._column_names = {source: self._effective_name(table, source) for source in self._sources}

    def read(self, row: Row) -> ParsedGrade | None:
        """Return the row's grade, or None if its grade cells are empty."""
        cells = tuple(tuple(row.cells[name] for name in source) for source in self._sources)
        if cells not in self._known:
            stated = zip(self._sources, cells, strict=True)
            self._known[cells] = self._reconcile({source: texts for source, texts in stated if self._has_value(texts)})
        return self._known[cells]

    def _has_value(self, texts: Sequence[str]) -> bool:
        return any(text and (text.casefold() not in MISSING_VALUES or self._scale.is_spelling(text)) for text in texts)

    def _effective_name(self, table: Table, source: Source) -> str:
        """Return the column name to give `Scale.read`. A column of sums holds scores, whatever it is called."""
        name = source[0]
        if self._scale.scoring != "gleason" or len(source) > 1 or gleason.names_groups(name):
            return name
        texts = [row.cells[name] for row in table.rows]
        keys = set(map(spelling_key, set(texts)))
        if keys & {"6", "7", "8", "9", "10"}:
            return usual.GLEASON_SCORE.names[0]
        if len(texts) >= _ROWS_TO_EXPECT_LOW_GROUPS and {"3", "4"} <= keys <= {"", "0", "3", "4", "5"}:
            log.warning(
                "Column '%s' has 3 and 4 but no 1 or 2. Its numbers are read as grade groups: "
                "if they are Gleason patterns, write each score in full, as in 3+4.",
                name,
            )
        return name

    def _reconcile(self, stated: dict[Source, tuple[str, ...]]) -> ParsedGrade | None:
        readings: list[ParsedGrade] = []
        sevens: list[gleason.UnorderedSeven] = []
        for source, texts in stated.items():
            try:
                readings.append(self._read_source(source, texts))
            except gleason.UnorderedSeven as error:
                sevens.append(error)  # Another column may say which 7 it is.
            except HistogradeError as error:
                if len(self._sources) == 1:
                    raise
                raise HistogradeError(
                    f"in {_source_name(source)}, {error} If other columns hold the grade, name one with --label."
                ) from error
        if not readings:
            if sevens:
                raise sevens[0]
            return None
        grades = {reading.grade for reading in readings}
        patterns = {reading.patterns for reading in readings} - {None}
        if len(grades) > 1 or len(patterns) > 1 or (sevens and not grades <= gleason.UnorderedSeven.GROUPS):
            said = " but ".join(f"{_source_name(source)} says '{'+'.join(texts)}'" for source, texts in stated.items())
            raise Disagreement(f"{said}. Correct the row, or choose one column with --label.")
        return replace(readings[0], patterns=next(iter(patterns), None))

    def _read_source(self, source: Source, texts: Sequence[str]) -> ParsedGrade:
        if len(source) == 1:
            return self._scale.read(texts[0], self._column_names[source])
        if not all(texts):
            raise HistogradeError("one of the two patterns is empty. Write both; for a single pattern, write it twice.")
        primary, secondary = (gleason.PATTERNS[self._scale.read_tile_class(text)] for text in texts)
        return ParsedGrade(gleason.grade_group(primary, secondary), (primary, secondary))


def grade_sources(table: Table, scale: Scale, label: str | None) -> list[Source]:
    roles = [column.role for column in grade_columns(scale, label) if column.role in table.found]
    loose = usual.LOOSE_GRADE.role
    sources: list[Source] = [(table.found[role],) for role in roles if role not in (*_PAIR, loose)]
    if all(role in roles for role in _PAIR):
        sources.append(tuple(table.found[role] for role in _PAIR))
    if not sources and loose in roles:
        sources.append((table.found[loose],))
    return sources


def _source_name(source: Source) -> str:
    return "+".join(source)

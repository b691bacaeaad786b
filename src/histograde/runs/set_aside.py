"""Find the slides that people have reviewed, and bring back those that `grade` set aside."""

import shutil
from collections.abc import Collection
from pathlib import Path

from histograde.cohort.matching import some_of
from histograde.execution.errors import HistogradeError
from histograde.execution.output import locked_output
from histograde.execution.progress import log
from histograde.reports.record import RUN_FILE, read_run
from histograde.reports.slide_files import SLIDE_FOLDERS
from histograde.reviewing.database import DATABASE_FILE
from histograde.reviewing.run_slides import GRADES_FILE
from histograde.reviewing.study import ReviewStudy
from histograde.runs.index import RunIndex, read_index
from histograde.runs.update import SET_ASIDE_FOLDER, RunUpdate, copy_files, new_set_aside_name, updating


def reviewed_among(folder: Path, slide_ids: Collection[str]) -> set[str]:
    """Return those of these slides that anybody has read. If the review cannot be opened, that may be all of them."""
    if not slide_ids or not (folder / DATABASE_FILE).exists():
        return set()
    try:
        with ReviewStudy(folder) as study:
            names = study.db.slide_ids()
            return {names[reading.slide] for reading in study.db.readings()}.intersection(slide_ids)
    except HistogradeError:
        return set(slide_ids)


def set_aside_unreadable_run(update: RunUpdate) -> Path:
    """Copy the whole of a run whose tables cannot be read, and return where the copy will be."""
    name = new_set_aside_name()
    (update.staged / name).mkdir(parents=True)
    for part in (RUN_FILE, GRADES_FILE, *SLIDE_FOLDERS):
        if (path := update.folder / part).exists():
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, update.staged / name / part)
    return update.folder / name


def restore_slides(folder: Path, slide_ids: Collection[str]) -> tuple[RunIndex, list[str]]:
    """Bring back the row and evidence that were last set aside for each slide, and return the index and their ids.

    With no ids, these are all that the run lacks. A row that is in the way is set aside in its turn.
    """
    read_run(folder)
    with locked_output(folder, "grade"):
        index = read_index(folder)
        assert index is not None
        latest = _last_set_aside(folder, index)
        if unknown := sorted(set(slide_ids) - latest.keys()):
            raise HistogradeError(f"{folder} has set aside no row of {some_of(unknown)}. Check the id.")
        if not (wanted := sorted(set(slide_ids) or latest.keys() - index.slides.keys())):
            cure = (
                f" To bring back an earlier row of {some_of(sorted(latest))}, name it with --slides." if latest else ""
            )
            raise HistogradeError(f"No slide that {folder} lacks has been set aside.{cure}")
        with updating(folder, index) as update:
            if in_the_way := index.slides.keys() & set(wanted):
                log.info("The rows that these replace are set aside in %s.", update.set_aside(index, in_the_way))
            for slide_id in wanted:
                source, earlier = latest[slide_id]
                copy_files(slide_id, source, update.staged)
                update.put(earlier.slides[slide_id])
                update.index.columns += [column for column in earlier.columns if column not in update.index.columns]
                # The grader used last stays last.
                others = {name: each for name, each in earlier.graders.items() if name not in update.index.graders}
                update.index.graders = others | update.index.graders
            if not update.index.graders:
                raise HistogradeError(f"{folder} has lost its index. Run `grade --add` on it first.")
            update.update_cases(None)
        return update.index, wanted


def _last_set_aside(folder: Path, index: RunIndex) -> dict[str, tuple[Path, RunIndex]]:
    latest: dict[str, tuple[Path, RunIndex]] = {}
    for source in sorted(folder.glob(f"{SET_ASIDE_FOLDER}/*/")):
        try:
            earlier = read_index(source)
        except HistogradeError as error:
            log.warning("%s is passed over. %s", source, error)
            continue
        if earlier and earlier.scale.grades != index.scale.grades:
            log.warning("%s is passed over, since it is on another scale.", source)
        elif earlier:
            latest |= dict.fromkeys(earlier.slides, (source, earlier))
    return latest

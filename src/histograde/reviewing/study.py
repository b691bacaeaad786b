"""Join a graded run to its review database, and enforce the rules for what each person may save."""

import threading
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from histograde.cohort.table import header_key
from histograde.execution.errors import HistogradeError
from histograde.reports.record import RUN_FILE, read_run
from histograde.reviewing.database import DATABASE_FILE, Person, ReadingKind, ReviewDatabase, Role, SavedReading, now
from histograde.reviewing.original_labels import OriginalLabel, labels_from_json
from histograde.reviewing.run_slides import read_run_slides
from histograde.reviewing.slide_status import SlideStatus, status_of
from histograde.scales.gleason import scores_in_group

MAX_NAME = 60
MAX_NOTE = 2000
_NO_LABEL = OriginalLabel()


class ReviewStudy(ExitStack):
    """A ReviewStudy holds a run's slides and readings, by slide numbers that tell a blind reader nothing."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self.run = folder, read_run(folder)
        self.scale, self._stamp = self.run.scale, self._run_stamp()
        graded = read_run_slides(folder, self.run)
        self.db = ReviewDatabase(folder / DATABASE_FILE, self.scale.grades)
        self.callback(self.db.close)
        numbers = self.db.number_slides({slide.slide_id: slide.place.fingerprint for slide in graded})
        self.slides = {numbers[slide.slide_id]: slide for slide in graded}  # those most in need first
        self.labels = labels_from_json(self.db.label_table())
        self._lock = threading.Lock()
        self._readings: dict[int, list[SavedReading]] = defaultdict(list)
        self._readings_seen, self._blind_readers = 0, dict[str, str]()
        self._statuses = dict.fromkeys(self.slides, SlideStatus())

    def is_stale(self) -> bool:
        """Return whether `grade` has written to the folder since it was read."""
        return self._run_stamp() != self._stamp

    def keep_labels(self, json: str) -> None:
        self.db.add_label_table(json)
        self.labels = labels_from_json(json)

    def label(self, number: int) -> OriginalLabel:
        return self.labels.get(self.slides[number].slide_id, _NO_LABEL)

    def patient(self, number: int) -> str | None:
        return self.slides[number].patient_id or self.label(number).patient_id

    def scores(self, grade: str) -> list[str]:
        """Return the Gleason scores of a grade group, the commonest first. Other scales have none."""
        if self.scale.scoring != "gleason":
            return []
        return ["{}+{}".format(*patterns) for patterns in scores_in_group(self.scale.grades.index(grade))]

    def statuses(self) -> Mapping[int, SlideStatus]:
        """Return each slide's status, up to date with the database, to which another server may have added."""
        with self._lock:
            readers = self.db.blind_readers()
            fresh = self.db.readings(skip=self._readings_seen)
            self._readings_seen += len(fresh)
            for reading in fresh:
                self._readings[reading.slide].append(reading)
            changed = {reading.slide for reading in fresh} if readers == self._blind_readers else set(self._readings)
            self._blind_readers = readers
            for number in changed & self.slides.keys():
                self._statuses[number] = status_of(self._readings[number], readers)
            return self._statuses

    def invite(self, name: str, role: Role) -> Person:
        """Return the person with their link, which is the one that they already have or else a new one."""
        name = " ".join(unicodedata.normalize("NFC", name).split())
        # A name heads a column of the export, and `agreement --raters` parts columns with commas.
        if not header_key(name) or len(name) > MAX_NAME or "," in name or not name.isprintable():
            raise HistogradeError(
                f"{name[:MAX_NAME]!r} will not do as a name. Give up to {MAX_NAME} characters, with no comma."
            )
        with self._lock:
            known = next((each for each in self.db.people() if header_key(each.name) == header_key(name)), None)
            if known and known.role != role:
                raise HistogradeError(
                    f"{known.name} is already a {known.role} of this run, and cannot also be a {role}. "
                    f"Give another name{' with --name' if role == 'coordinator' else ''}."
                )
            return known if known and known.token else self.db.add_link(known.name if known else name, role)

    def save(self, number: int, kind: ReadingKind, by: Person, grade: str | None, score: str | None, note: str) -> None:
        if grade is not None and grade not in self.scale.grades:
            raise HistogradeError(f"Choose one of: {', '.join(self.scale.grades)}.")
        if score is not None and (grade is None or score not in self.scores(grade)):
            raise HistogradeError("That score is not in that grade group. Choose again.")
        if len(note := "\n".join(note.replace("\0", "").splitlines()).strip()) > MAX_NOTE:
            raise HistogradeError(f"The note is over {MAX_NOTE:,} characters. Shorten it.")
        if kind == "review" and self.statuses()[number].state == "settled":
            raise HistogradeError("This slide has been settled by consensus, and can only be changed there.")
        self.db.add_reading(SavedReading(number, kind, by.name, grade, score, note, self.slides[number].grade, now()))

    def _run_stamp(self) -> int | None:
        path = self.folder / RUN_FILE
        return path.stat().st_mtime_ns if path.exists() else None

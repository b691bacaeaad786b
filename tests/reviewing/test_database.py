import shutil
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from reviewing.runs import CALLS, number_of, write_graded

from histograde import HistogradeError
from histograde.reviewing.database import DATABASE_FILE, AlreadyReadError, Person, ReviewDatabase, SavedReading, now
from histograde.reviewing.original_labels import OriginalLabel, labels_from_json
from histograde.reviewing.study import ReviewStudy
from histograde.scales.builtin import DYSPLASIA, GLEASON

FIXTURES = Path(__file__).parents[1] / "fixtures" / "review"


def reading(slide, name):
    return SavedReading(slide, "blind", name, "GG1", "3+3", "", None, now())


def test_a_database_of_format_1_opens_whole(tmp_path):
    """The fixture is made up, and is never written again: a new format gets its own beside it."""
    at = "2026-01-05T09:30:00+00:00"
    with closing(ReviewDatabase(Path(shutil.copy(FIXTURES / "format-1.sqlite", tmp_path)), GLEASON.grades)) as db:
        assert db.number_slides({"007": "0123456789abcdef", "b": None}) == {"007": 1, "b": 2}
        assert db.people() == [
            Person("Lee", "coordinator", "example-1"),
            Person("Ana", "reader", "example-2"),
            Person("Béa", "reader", None),
        ]
        assert db.readings() == [
            SavedReading(1, "blind", "Ana", "GG2", "3+4", "Fused glands,\nfew", "GG3", at),
            SavedReading(1, "blind", "Béa", "GG3", "4+3", "", "GG3", at),
            SavedReading(1, "consensus", "Lee", "GG2", "3+4", "Under half", "GG3", at),
            SavedReading(2, "review", "Lee", None, None, "Out of focus", None, at),
        ]
        assert db.moves() == {1: Path("/archive/007.svs")}
        label = OriginalLabel(grade="GG1", gleason_score="3+3", patient_id="P1", split="test", dataset="north")
        assert labels_from_json(db.label_table()) == {"007": label}
        with pytest.raises(AlreadyReadError):
            db.add_reading(reading(1, "Ana"))
        db.add_reading(reading(2, "Ana"))
        assert len(db.readings(skip=4)) == 1


def test_no_row_can_be_changed_or_removed(tmp_path):
    with closing(sqlite3.connect(shutil.copy(FIXTURES / "format-1.sqlite", tmp_path))) as connection:
        schema = set(connection.execute("SELECT sql FROM sqlite_schema"))
        for table in ("grades", "slides", "links", "readings", "moves", "label_tables"):
            for statement in (f"DELETE FROM {table}", f"UPDATE {table} SET rowid = 99"):
                with pytest.raises(sqlite3.IntegrityError, match="only ever added"):
                    connection.execute(statement)
    ReviewDatabase(tmp_path / "new", GLEASON.grades).close()
    with closing(sqlite3.connect(tmp_path / "new")) as connection:
        assert set(connection.execute("SELECT sql FROM sqlite_schema")) == schema, "raise FORMAT_VERSION"
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == 0o600


def test_readers_at_once_through_two_servers_lose_nothing_and_read_nothing_twice(tmp_path):
    databases = [ReviewDatabase(tmp_path / DATABASE_FILE, GLEASON.grades) for _ in range(2)]
    numbers = databases[0].number_slides(dict.fromkeys("abcdefghij")).values()

    def save(job):
        db, slide, name = job
        try:
            db.add_reading(reading(slide, name))
        except AlreadyReadError:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        saved = list(pool.map(save, [(db, n, name) for n in numbers for name in "AB" for db in databases]))
    assert sum(saved) == 20
    for db in databases:
        assert sorted((each.slide, each.name) for each in db.readings()) == [(n, x) for n in range(1, 11) for x in "AB"]
        db.close()


def test_a_database_that_cannot_be_used_is_refused_and_left_as_it_is(tmp_path):
    path = Path(shutil.copy(FIXTURES / "format-1.sqlite", tmp_path))
    with pytest.raises(HistogradeError, match="another scale"):
        ReviewDatabase(path, DYSPLASIA.grades)
    assert path.read_bytes() == (FIXTURES / "format-1.sqlite").read_bytes()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(HistogradeError, match="newer histograde"):
        ReviewDatabase(path, GLEASON.grades)
    path.write_text("Not a database. " * 100)
    with pytest.raises(HistogradeError, match="cannot be used"):
        ReviewDatabase(path, GLEASON.grades)
    assert path.read_text() == "Not a database. " * 100


def test_readings_outlive_a_new_grading_but_never_pass_to_another_scan(study, lead, run):
    for slide_id in CALLS:
        lead.answer("slides", slide_id, "3+3")
    slides = run.parent / "slides"
    shutil.copy(slides / "core-10.tiff", slides / "core-9.tiff")
    write_graded(run, slides)
    with ReviewStudy(run) as again:
        grades = {slide_id: again.statuses()[number_of(again, slide_id)].grade for slide_id in CALLS}
        assert grades == dict.fromkeys(CALLS, "GG1") | {"core-9": None}
        assert len(again.db.readings()) == len(CALLS)


@pytest.mark.parametrize("scans", [(None, "first", "second"), ("first", None, "second")])
def test_readings_never_pass_to_a_scan_that_may_be_another(tmp_path, scans):
    with closing(ReviewDatabase(tmp_path / DATABASE_FILE, GLEASON.grades)) as db:
        assert [db.number_slides({"a": scan})["a"] for scan in scans * 2] == [1, 2, 3] * 2

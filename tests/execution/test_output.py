import csv
import json
import subprocess
import sys

import pytest

from histograde import HistogradeError
from histograde.execution.output import finish_replacement, locked_output, replacing
from histograde.execution.spreadsheet import from_text, write_csv

HOLDER = """
import sys, time, pathlib
from histograde.execution.output import locked_output
with locked_output(pathlib.Path(sys.argv[1]), "grade"):
    print(flush=True)
    time.sleep(600)
"""


def test_a_second_writer_is_refused_until_the_first_is_killed(tmp_path):
    with subprocess.Popen([sys.executable, "-c", HOLDER, tmp_path], stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        try:
            with pytest.raises(HistogradeError, match="Another histograde command"), locked_output(tmp_path, "grade"):
                pass
        finally:
            first.kill()
    with locked_output(tmp_path, "grade"):
        assert (tmp_path / ".histograde-grade").exists()


def test_a_replacement_removes_what_is_stale_and_leaves_all_else(tmp_path):
    for name in ("a", "b", "mine", "plots/a", "plots/b", "gone/deep/c"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("old")
    with replacing(tmp_path, stale=["b", "plots", "gone", "absent"]) as staged:
        (staged / "plots").mkdir()
        for name in ("a", "plots/a"):
            (staged / name).write_text("new")
        assert (tmp_path / "a").read_text() == "old"
    found = {
        path.relative_to(tmp_path).as_posix(): path.is_dir() or path.read_text() for path in tmp_path.rglob("[!.]*")
    }
    assert found == {"a": "new", "mine": "old", "plots": True, "plots/a": "new"}


@pytest.mark.parametrize("name", ["../elsewhere/kept", "link/kept"])
def test_a_copied_folder_cannot_make_its_reader_delete_files_outside_it(tmp_path, name):
    (committed := tmp_path / "copy" / ".histograde.committed").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "kept").touch()
    (tmp_path / "copy" / "link").symlink_to(tmp_path / "elsewhere")
    (committed / ".removals.json").write_text(json.dumps([name]))
    with pytest.raises(HistogradeError, match="leads out of"):
        finish_replacement(tmp_path / "copy")
    assert (tmp_path / "elsewhere" / "kept").exists()


def test_an_id_with_a_line_break_stays_in_its_cell(tmp_path):
    ids = ["a\rb", "c\nd", "e\r\n", "\rf", "g"]
    write_csv(tmp_path / "t.csv", ["n", "id"], ({"n": 1, "id": each} for each in ids))
    with (tmp_path / "t.csv").open(newline="") as file:
        assert [from_text(row["id"]) for row in csv.DictReader(file)] == ids
    assert (tmp_path / "t.csv").read_bytes().endswith(b'"\n1,g\n')

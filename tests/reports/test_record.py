import json
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from histograde import HistogradeError
from histograde.reports.record import RUN_FILE, TileRecord, place_of, read_run, read_tiles, write_run, write_tiles
from histograde.scales.builtin import GLEASON
from histograde.slides.sources import SlideSource


@pytest.mark.parametrize(("mpp", "attention", "votes"), [(0.486, np.array([0.25, 0.75]), False), (None, None, True)])
def test_tiles_come_back_as_they_were_written(tmp_path, mpp, attention, votes):
    corners, probabilities = np.array([[0, 8], [386, 8]]), np.array([[0.5 - 1e-12, 0.5 + 1e-12], [0.9, 0.1]])
    tiles = TileRecord(corners, 386, mpp, ("é", "b"), probabilities, attention, np.array([1, 0]), votes, not votes)
    write_tiles(tmp_path, "../a/b", tiles)
    stored = read_tiles(tmp_path, "../a/b")
    for field in fields(TileRecord):
        np.testing.assert_array_equal(getattr(stored, field.name), getattr(tiles, field.name))
    assert [path.parent.name for path in tmp_path.rglob("*.h5")] == ["evidence"]


def test_a_run_finds_its_slides_from_any_working_folder(tmp_path):
    write_run(
        tmp_path,
        GLEASON,
        "A statement.",
        [],
        {"007": place_of(SlideSource("007", Path("slides/007.svs"), "file", 0.25))},
    )
    run = read_run(tmp_path)
    assert (run.scale, run.slides["007"].mpp) == (GLEASON, 0.25)
    assert run.slides["007"].path == Path.cwd() / "slides" / "007.svs"


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no finished run"), ("{", "no finished run"), (json.dumps({"format_version": 99}), "newer histograde")],
)
def test_a_folder_without_a_run_of_this_version_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / RUN_FILE).write_text(content)
    with pytest.raises(HistogradeError, match=message):
        read_run(tmp_path)

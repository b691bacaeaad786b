import csv
import errno
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from features.made import GRADES, SIDE, TILE_UM, timeless, write_cohort, write_slide

import histograde
from histograde import HistogradeError
from histograde.features.store import read_bag

# Notes and refuses each attempt to reach another machine, in the command and in every process that it starts.
WATCHMAN = """
import os, sys

def watch(event, arguments):
    is_torch = event == "import" and arguments[0] == "torch"
    if is_torch or event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        with open(os.environ["SEEN"], "a") as file:
            print("torch" if is_torch else event, file=file)
        if not is_torch:
            raise OSError("no network")

sys.addaudithook(watch)
"""


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("cohort"))


@pytest.fixture(scope="module")
def usual(tiny_encoder):
    return {"encoder": tiny_encoder, "tile_um": TILE_UM, "device": "cpu"}


@pytest.fixture(scope="module")
def embedded(cohort, usual, tmp_path_factory):
    return histograde.embed(cohort[0], out=tmp_path_factory.mktemp("features"), **usual)


def command(slides, out, encoder, *more):
    options = "--encoder", encoder, "--tile-um", TILE_UM, "--device", "cpu", *more
    return [sys.executable, "-m", "histograde", "embed", *map(str, (slides, "--out", out, *options))]


def features_in(folder):
    return {path.name: read_bag(path).features.tolist() for path in folder.glob("*.h5")}


def test_every_input_has_a_row_and_files_have_the_shared_layout(usual, tmp_path):
    (slides := tmp_path / "slides").mkdir()
    write_slide(slides / "007.v2.tiff")
    write_slide(slides / "was good.tiff")
    histograde.embed(slides, out=tmp_path / "out", **usual)
    (slides / "was good.tiff").write_bytes(b"not a slide")
    (slides / "empty.svs").touch()
    result = histograde.embed(slides, out=tmp_path / "out", **usual)

    with result.table.open() as table:
        rows = {row["slide_id"]: (row["status"], row["tiles"], bool(row["reason"])) for row in csv.DictReader(table)}
    assert rows == {
        "007.v2": ("embedded", "24", False),
        "was good": ("failed", "0", True),
        "empty": ("failed", "0", True),
    }
    assert [path.name for path in (tmp_path / "out").glob("*.h5")] == ["007.v2.h5"]
    assert result.timing.tiles == 0
    with h5py.File(result.files["007.v2"]) as file:
        assert file["features"].shape[0] == 24 and file["coords"].attrs["patch_size_level0"] == SIDE
        grid = [(128 + SIDE * x, 128 + SIDE * y) for y in range(4) for x in range(6)]
        np.testing.assert_allclose(file["coords"], grid, atol=8)


def test_a_folder_of_other_files_is_left_alone(cohort, usual, tmp_path):
    (tmp_path / "thesis.docx").write_text("mine")
    with pytest.raises(HistogradeError, match="did not write"):
        histograde.embed(cohort[0], out=tmp_path, **usual)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.docx"]


def test_a_killed_run_resumes_while_another_shares_its_cache(cohort, embedded, tiny_encoder, tmp_path):
    slides, out = shutil.copytree(cohort[0], tmp_path / "slides"), tmp_path / "out"
    write_slide(slides / "last.tiff", columns=40, rows=25)
    with subprocess.Popen(command(slides, out, tiny_encoder)) as run:
        while not any(out.glob("*.h5")):
            assert run.poll() is None
            time.sleep(0.002)
        run.kill()
    whole = features_in(embedded.table.parent)
    assert all(whole[name] == found for name, found in features_in(out).items() if name in whole)
    assert not (out / "slides.csv").exists()

    (out / ".cut-short.partial").write_bytes(b"half")
    runs = [subprocess.Popen(command(slides, o, tiny_encoder), stderr=subprocess.PIPE) for o in (out, tmp_path / "b")]
    assert all(b"Features were ready for" in run.communicate()[1] and run.returncode == 0 for run in runs)
    resumed = features_in(out)
    assert resumed == features_in(tmp_path / "b") and len(resumed.pop("last.h5")) == 1000 and resumed == whole
    assert not list(out.glob("*.partial"))


def test_a_full_disk_leaves_nothing_half_written(cohort, embedded, usual, tmp_path, monkeypatch):
    slides, write_bytes, room = shutil.copytree(cohort[0], tmp_path / "slides"), Path.write_bytes, iter(range(5))

    def write_until_full(path, data):
        if next(room, None) is None:
            write_bytes(path, data[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, data)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", write_until_full)
        histograde.embed(slides, out=tmp_path / "out", **usual)
    assert not list(Path(os.environ["HISTOGRADE_CACHE"]).glob("features/*/*.partial"))
    kept = len(features_in(tmp_path / "out"))
    resumed = histograde.embed(slides, out=tmp_path / "out", **usual)
    assert kept and resumed.timing.tiles == (12 - kept) * 8
    assert features_in(tmp_path / "out") == features_in(embedded.table.parent)


def test_a_cached_hub_encoder_makes_no_connection_and_when_warm_needs_no_torch(cohort, tiny_encoder, tmp_path):
    pytest.importorskip("nncf")
    model, revision = tmp_path / "hub" / "models--lab--tiny", "0" * 40
    shutil.copytree(tiny_encoder, model / "snapshots" / revision)
    (model / "refs").mkdir()
    (model / "refs" / "main").write_text(revision)
    (tmp_path / "sitecustomize.py").write_text(WATCHMAN)
    # Libraries report nothing when they think that they are under test, so that must not show.
    plain = {k: v for k, v in os.environ.items() if not any(s in k for s in ("CI", "TELEMETRY", "OFFLINE", "PYTEST"))}
    environment = plain | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]),
        **{name: str(tmp_path / place) for name, place in {"HF_HUB_CACHE": "hub", "HOME": "home"}.items()},
        **{name: str(tmp_path / place) for name, place in {"HISTOGRADE_CACHE": "cache", "SEEN": "seen"}.items()},
    }
    (tmp_path / "home").mkdir()
    first, second = sorted(cohort[0].iterdir())[:2]

    cold = command(first, tmp_path / "a", "lab/tiny", "--precision", "int8")
    assert subprocess.check_output(cold, env=environment) == b""
    assert set((tmp_path / "seen").read_text().split()) == {"torch"}
    (tmp_path / "seen").unlink()
    subprocess.run(command(second, tmp_path / "b", "lab/tiny"), env=environment, check=True)
    assert not (tmp_path / "seen").exists()


def test_an_int8_calibration_is_made_once_and_goes_wherever_its_features_do(cohort, usual, tmp_path, monkeypatch):
    pytest.importorskip("nncf")
    (slides, labels), features, grader = cohort, tmp_path / "features", tmp_path / "grader"
    files = sorted(slides.iterdir())
    first = read_bag(histograde.embed(files[:4], out=features, precision="int8", **usual).files["000"])
    exact = read_bag(histograde.embed(files[0], out=tmp_path / "exact", precision="fp32", **usual).files["000"])
    assert 0 < np.linalg.norm(first.features - exact.features) < 0.25 * np.linalg.norm(exact.features)

    # From here on, as on a machine with another cache and no NNCF.
    monkeypatch.setenv("HISTOGRADE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "nncf", None)
    grown = histograde.embed(slides, out=features, precision="int8", **usual)
    assert read_bag(grown.files["011"]).settings == first.settings
    histograde.train(features, labels, grades=GRADES, method="linear", folds=3, out=grader)
    from_features = timeless(histograde.grade(grader, features, out=tmp_path / "from features").rows)
    shutil.rmtree(features)
    shutil.rmtree(tmp_path / "cache")
    assert timeless(histograde.grade(grader, slides, out=tmp_path / "from slides").rows) == from_features
    assert all(row["grade"] == GRADES[int(row["slide_id"]) % 2] for row in from_features)
    alike = histograde.embed(files[0], out=tmp_path / "alike", like=grader)
    assert read_bag(alike.files["000"]).settings == first.settings

    with pytest.raises(HistogradeError, match=r"int8 calibration.*Drop --precision"):
        histograde.grade(grader, slides, out=tmp_path / "refused", precision="fp32")
    with pytest.raises(HistogradeError, match="not int8"):
        histograde.embed(files[0], out=tmp_path / "refused", like=tmp_path / "exact", precision="int8")
    with pytest.raises(HistogradeError, match="`int8` extra"):
        histograde.embed(files[0], out=tmp_path / "refused", precision="int8", **usual)


def test_options_may_not_contradict_feature_files(embedded, tmp_path):
    with pytest.raises(HistogradeError, match="Drop --tile-um and --context-um"):
        histograde.embed(embedded.table.parent, out=tmp_path, tile_um=100, context_um=300)
    with pytest.raises(HistogradeError, match="--like is"):
        histograde.embed(embedded.table.parent, out=tmp_path, like=tmp_path)


def test_a_folder_never_gets_features_of_two_settings(usual, tmp_path):
    first, second = (write_slide(tmp_path / name) for name in ("a.tiff", "b.tiff"))
    out, other = tmp_path / "out", usual | {"min_tissue": 0.5}
    histograde.embed(first, out=out, **usual)
    with pytest.raises(HistogradeError, match=r"such as a\.h5"):
        histograde.embed(second, out=out, **other)
    assert (out / "slides.csv").exists()
    histograde.embed(second, out=out, like=out)
    histograde.embed([first, second], out=out, **other)
    assert {read_bag(path).settings.tiling.min_tissue for path in out.glob("*.h5")} == {0.5}

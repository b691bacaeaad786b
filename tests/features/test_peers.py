"""Files that other tools' own code wrote (see `write_peer_files.py`), their job folders, and what they need of ours."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import shapely
from features.made import GRADES, SIDE, TILE_UM, write_slide

import histograde
from histograde import HistogradeError
from histograde.execution.errors import Problems
from histograde.features.overlap import unshared_fractions
from histograde.features.store import read_bag
from histograde.slides.discovery import find_slides

PEERS = Path(__file__).parents[1] / "fixtures" / "peers"
TRIDENT = PEERS / "trident" / "10x_64px_32px_overlap" / "features_colour" / "a.h5"


def covered_area(corners, side):
    return shapely.union_all(shapely.box(*corners.T, *(corners + side).T)).area


@pytest.mark.parametrize("name", ["mussel/a.h5", "atlaspatch/a.h5", "slide2vec/tile_embeddings/a.pt"])
def test_each_tools_file_gives_the_vectors_and_places_that_it_was_given(name):
    bag, given = read_bag(PEERS / name), read_bag(TRIDENT)
    np.testing.assert_array_equal(bag.features, given.features)
    assert np.array_equal(bag.corners, given.corners) == bag.on_slide == name.endswith(".h5")


def test_mussels_bfloat16_is_read():
    np.testing.assert_allclose(read_bag(PEERS / "mussel/bfloat16.h5").features, read_bag(TRIDENT).features, rtol=2**-8)


@pytest.mark.parametrize("path", [TRIDENT, PEERS / "atlaspatch" / "a.h5"])
def test_overlapping_tiles_count_their_area_once(path):
    bag = read_bag(path, mpp=1.0)
    assert bag.side_level0 == SIDE and bag.tissue_fractions.mean() < 0.5
    assert bag.tissue_fractions.sum() * SIDE**2 == pytest.approx(covered_area(bag.corners, SIDE))


def test_shared_area_is_divided_evenly_wherever_the_tiles_lie():
    assert unshared_fractions(np.array([(0, 0), (5, 0), (40, 40), (40, 40)]), 10).tolist() == [0.75, 0.75, 0.5, 0.5]
    corners = np.random.default_rng(0).integers(-50, 300, (200, 2))
    assert unshared_fractions(corners, 25).sum() * 25**2 == pytest.approx(covered_area(corners, 25))


def test_a_jobs_patch_files_and_previews_are_not_slides(tmp_path):
    found = find_slides([PEERS / "trident"], Problems())
    assert sorted(source.path.parent.name for source in found) == ["features_colour", "features_colour_twice"]
    for name in ("h5_files/a.h5", "pt_files/a.pt", "patches/a.h5", "masks/a.jpg", "stitches/a.jpg"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    assert [source.path for source in find_slides([tmp_path], Problems())] == [tmp_path / "h5_files/a.h5"]


def test_of_two_encoders_features_train_asks_which_and_grade_takes_the_graders(tmp_path):
    job, rows = shutil.copytree(PEERS / "trident", tmp_path / "job"), ["slide_id,grade"]
    for original in list(job.rglob("a.h5")):
        for number in range(12):
            with h5py.File(shutil.copy(original, original.with_stem(f"s{number}")), "r+") as file:
                file["features"][...] += number % 2 + number / 100
        original.unlink()
    rows += [f"s{number},{GRADES[number % 2]}" for number in range(12)]
    (labels := tmp_path / "labels.csv").write_text("\n".join(rows))
    options = {"grades": GRADES, "method": "linear", "folds": 3, "out": tmp_path / "grader"}
    with pytest.raises(HistogradeError, match=r"^The same slides .*features_colour, .*features_colour_twice\.$"):
        histograde.train(job, labels, **options)

    histograde.train(chosen := next(job.glob("*/features_colour_twice")), labels, **options)
    graded = histograde.grade(tmp_path / "grader", job, out=tmp_path / "grades")
    assert sorted(f"{row['slide_id']},{row['grade']}" for row in graded.rows) == sorted(rows[1:])
    with pytest.raises(HistogradeError, match="was trained on s0"):  # so it has read the right ones
        histograde.calibrate(tmp_path / "grader", job, labels, out=tmp_path / "calibrated")
    shutil.rmtree(chosen)
    shutil.copytree(chosen.with_name("features_colour"), chosen)
    with pytest.raises(HistogradeError, match=r"None of .*features_colour"):
        histograde.grade(tmp_path / "grader", job, out=tmp_path / "grades")


def test_our_files_have_what_stamp_and_trident_look_for(tiny_encoder, tmp_path):
    slide = write_slide(tmp_path / "a.tiff")
    ours = histograde.embed(slide, encoder=tiny_encoder, tile_um=TILE_UM, mpp=0.5, out=tmp_path / "out").files["a"]
    with h5py.File(ours) as file:
        assert file["feats"] == file["features"] and "encoder" not in file.attrs  # which would mark a slide's vector
        assert (file.attrs["tile_size_um"], file.attrs["tile_size_px"]) == (TILE_UM, 32)
        np.testing.assert_array_equal(file["coords_um"], file["coords"][()] / 2)
        stated = file["coords"].attrs
        assert stated["patch_size"] * stated["level0_magnification"] / stated["target_magnification"] == 2 * SIDE


def test_embedding_an_older_feature_file_again_adds_them(tmp_path):
    older = PEERS.parent / "format-1" / "synthetic.h5"
    shutil.copy(older, tmp_path)
    shutil.copytree(older.parent / "topk" / "encoder", tmp_path / "encoder")
    with h5py.File(histograde.embed(tmp_path / older.name, out=tmp_path / "out").files["synthetic"]) as file:
        np.testing.assert_array_equal(file["feats"], read_bag(older).features)

"""`grade --fast`, on synthetic slides on which benign tissue is pink and carcinoma is purple."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import tifffile
from features.made import MPP, PINK, PURPLE, SIDE, TILE_UM, timeless
from runs.lab import by_id, table

import histograde
from histograde.execution.errors import HistogradeError
from histograde.reports.record import read_tiles
from histograde.scales.builtin import DYSPLASIA
from histograde.slides.formats.images import read_image
from histograde.synthetic.pyramid import write_pyramid
from histograde.training.fast_agreement import Comparison, agreement_of, shortcoming

TRAINING = {"scale": "dysplasia", "tile_um": TILE_UM, "method": "topk", "folds": 3, "max_error": 0.2, "device": "cpu"}
FOCUS = np.s_[7:8, 11:13]  # two tiles of 400


def write_slide(path, seed, shape=(5, 6), purple=None, pink=PINK, spread=8):
    random, colours = np.random.default_rng(seed), np.full((*shape, 3), pink)
    if purple:
        colours[purple] = PURPLE
    tissue = (colours + random.integers(-spread, spread + 1, colours.shape)).repeat(SIDE, axis=0).repeat(SIDE, axis=1)
    grain = cv2.GaussianBlur(random.normal(0, 40, tissue.shape[:2]), (0, 0), 1)[..., None]
    pixels = np.pad((tissue + grain).clip(0, 255), ((128, 128), (128, 128), (0, 0)), constant_values=244)
    write_pyramid(path, pixels.astype(np.uint8), MPP, tile=128, levels=2)


def write_cohort(folder, seeds):
    for seed in seeds:
        write_slide(folder / "slides" / f"{seed}.tiff", seed, purple=seed % 2 and np.s_[: 1 + seed % 3, :2])
    rows = (f"{seed},p{seed},{'carcinoma' if seed % 2 else 'benign'}" for seed in seeds)
    (folder / "labels.csv").write_text("\n".join(["slide_id,patient_id,grade", *rows]))
    return folder / "slides", folder / "labels.csv"


def change_settings(grader, part, **values):
    stored = json.loads((grader / "grader.json").read_text())
    (grader / "grader.json").write_text(json.dumps(stored | {part: stored[part] | values}))
    return grader


@dataclass(frozen=True)
class FastLab:
    grader: Path
    slides: Path
    fast: Path
    thorough: Path

    def copy(self, folder, *names):
        """Return copies of these slides, which the cache does not know."""
        folder.mkdir()
        return [shutil.copy(self.slides / f"{name}.tiff", folder) for name in names]


@pytest.fixture(scope="module")
def fast_lab(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("fast")
    histograde.train(*write_cohort(folder, range(24)), out=folder / "grader", encoder=tiny_encoder, **TRAINING)
    lab = FastLab(*(folder / name for name in ("grader", "new", "fast", "thorough")))
    # These slides are so alike that the limit would lie within the error of a sample's novelty.
    change_settings(lab.grader, "thresholds", novelty=1.0, novelty_not_cancer=None)
    write_slide(lab.slides / "benign.tiff", 100, (20, 20), spread=4)
    write_slide(lab.slides / "focus.tiff", 101, (20, 20), FOCUS, spread=4)
    write_slide(lab.slides / "tumour.tiff", 102, (6, 6), np.s_[:])
    write_slide(lab.slides / "strange.tiff", 103, (8, 8), pink=(250, 175, 170))
    write_slide(lab.slides / "small.tiff", 104, (3, 4))
    # In this order, so that a partial bag in the cache would show in the thorough run.
    histograde.grade(lab.grader, lab.slides, out=lab.fast, fast=True, device="cpu", trust_drifted=True)
    histograde.grade(lab.grader, lab.slides, out=lab.thorough, thorough=True, device="cpu", trust_drifted=True)
    return lab


def rows_of(run):
    return by_id(timeless(table(run / "grades.csv")))


def test_a_benign_slide_gets_the_same_call_from_a_fraction_of_its_tiles(fast_lab):
    fast, full = (rows_of(run)["benign"] for run in (fast_lab.fast, fast_lab.thorough))
    assert int(fast["tiles_in_full"]) < 200
    assert fast["tiles"] == full["tiles"] == full["tiles_in_full"] == "400"
    assert (fast["grade"], fast["decision"]) == (full["grade"], full["decision"]) == ("benign", "accept")
    assert [fast[name] for name in fast if "answer" in name] == [full[name] for name in fast if "answer" in name]
    assert float(fast["novelty"]) == pytest.approx(float(full["novelty"]), rel=0.2)
    assert (fast["tissue_mm2"], fast["length_mm"]) == (full["tissue_mm2"], full["length_mm"])


def test_a_focus_of_half_a_percent_and_its_neighbours_are_seen_in_full(fast_lab):
    fast, full = (rows_of(run)["focus"] for run in (fast_lab.fast, fast_lab.thorough))
    assert (fast["grade"], fast["decision"]) == (full["grade"], full["decision"]) == ("carcinoma", "accept")
    assert fast["tumour_mm2"] == full["tumour_mm2"]
    tiles = read_tiles(fast_lab.fast, "focus")
    assert tiles.in_full.mean() < 0.5
    assert tiles.in_full.reshape(20, 20)[6:9, 10:14].all()


@pytest.mark.parametrize("name", ["tumour", "strange", "small"])
def test_a_slide_that_is_all_tumour_unfamiliar_or_small_gets_the_full_pass(fast_lab, name):
    assert rows_of(fast_lab.fast)[name] == rows_of(fast_lab.thorough)[name]
    assert read_tiles(fast_lab.fast, name).in_full is None


def test_a_full_pass_that_began_as_a_fast_one_gives_the_same_bag(fast_lab, tmp_path):
    histograde.grade(fast_lab.grader, fast_lab.copy(tmp_path / "in", "strange"), out=tmp_path / "run", device="cpu")
    assert rows_of(tmp_path / "run")["strange"] == rows_of(fast_lab.fast)["strange"]
    assert "Unfamiliar" in rows_of(fast_lab.fast)["strange"]["reason"]


def test_every_output_says_which_tiles_were_seen_in_full(fast_lab):
    tiles, whole = (read_tiles(run, "benign") for run in (fast_lab.fast, fast_lab.thorough))
    seen = tiles.in_full
    assert seen.sum() == int(rows_of(fast_lab.fast)["benign"]["tiles_in_full"])
    assert seen[tiles.telling].all()
    np.testing.assert_allclose(tiles.probabilities[seen], whole.probabilities[seen], atol=1e-5)
    assert int(by_id(table(fast_lab.fast / "cores.csv"))["benign"]["tiles_in_full"]) == seen.sum()
    features = json.loads((fast_lab.fast / "geojson" / "benign.geojson").read_text())["features"]
    assert [each["properties"]["measurements"]["Seen in full"] for each in features[-400:]] == seen.tolist()
    assert f"{seen.sum()} were seen in full" in (fast_lab.fast / "report.html").read_text()
    # An estimated tile's corner keeps the grey of the slide.
    x, y = ((tiles.corners + 6) // tiles.thumbnail_downsample).T
    is_grey = np.ptp(read_image(fast_lab.fast / "heatmaps" / "benign.png")[y, x], axis=1) == 0
    assert is_grey[~seen].mean() > 0.95
    assert not is_grey[seen].any()


def test_add_keeps_a_fast_row_until_thorough_is_asked_for(fast_lab, tmp_path):
    slides, options = fast_lab.copy(tmp_path / "in", "benign"), {"out": tmp_path / "run", "add": True, "device": "cpu"}
    for asked in ({"fast": True}, {}):
        histograde.grade(fast_lab.grader, slides, **options, **asked)
        assert rows_of(tmp_path / "run")["benign"] == rows_of(fast_lab.fast)["benign"]
    histograde.grade(fast_lab.grader, slides, **options, thorough=True)
    assert rows_of(tmp_path / "run")["benign"] == rows_of(fast_lab.thorough)["benign"]


def test_a_loaded_grader_takes_the_fast_pass_only_when_asked(fast_lab, tmp_path):
    (slide,) = fast_lab.copy(tmp_path / "in", "benign")
    grader = histograde.load(fast_lab.grader, device="cpu")
    result = grader.grade(slide, fast=True)
    assert result.tiles["in_full"].tolist() == read_tiles(fast_lab.fast, "benign").in_full.tolist()
    assert grader.grade(slide).row["tiles_in_full"] == 400
    assert grader.grade_many([slide], fast=True)["tiles_in_full"][0] == 400  # the whole bag is now in the cache


@pytest.mark.parametrize("part", ["thresholds", "fast_pass"])
def test_a_slide_close_to_the_limit_of_novelty_or_confidence_gets_a_closer_look(fast_lab, tmp_path, part):
    row = rows_of(fast_lab.fast)["benign"]
    close = {"novelty": float(row["novelty"]) + 0.001} if part == "thresholds" else {"headroom": 0.5}
    grader = histograde.load(change_settings(shutil.copytree(fast_lab.grader, tmp_path / "grader"), part, **close))
    result = grader.grade(*fast_lab.copy(tmp_path / "in", "benign"), fast=True)
    assert result.row["tiles_in_full"] > 2 * int(row["tiles_in_full"])


def test_a_damaged_slide_gets_the_full_pass_and_goes_to_review(fast_lab, tmp_path):
    (slide,) = fast_lab.copy(tmp_path / "in", "benign")
    with tifffile.TiffFile(slide) as tiff:
        start, length = tiff.pages[0].dataoffsets[50], tiff.pages[0].databytecounts[50]
    with Path(slide).open("r+b") as file:
        file.seek(start)
        file.write(bytes(length))
    (row,) = histograde.grade(fast_lab.grader, slide, out=tmp_path / "run", fast=True, device="cpu").rows
    assert row["reason"].startswith("The file is damaged")
    assert row["tiles_in_full"] == row["tiles"] < 400


def test_train_stores_how_the_passes_agreed_and_that_so_few_slides_show_little(fast_lab):
    stored = json.loads((fast_lab.grader / "grader.json").read_text())
    agreement = stored["fast_pass"]["agreement"]
    assert (agreement["slides"], agreement["other_grade"], agreement["cancers_cleared"]) == (24, 0, 0)
    assert agreement["accepted_in_part"] > agreement["other_decision"]
    assert not stored["fast_pass"]["is_within_bounds"]
    assert "it takes 50 slides" in stored["fast_note"]
    assert "it takes 50 slides" in (fast_lab.grader / "report.html").read_text()
    assert stored["fast_pass"]["encoder"]["fingerprint"] != stored["encoder"]["fingerprint"]


def test_calibrate_measures_the_agreement_again_on_its_own_slides(fast_lab, tmp_path):
    cohort = write_cohort(tmp_path, range(200, 212))
    histograde.calibrate(fast_lab.grader, *cohort, out=tmp_path / "here", max_error=0.2, device="cpu")
    assert json.loads((tmp_path / "here" / "grader.json").read_text())["fast_pass"]["agreement"]["slides"] == 12


def test_calibrating_on_patients_grades_takes_the_fast_pass_away(fast_lab, tmp_path):
    slides, _ = write_cohort(tmp_path, range(200, 212))
    rows = [f"{seed},q{seed % 6},{'carcinoma' if seed % 2 else 'benign'}" for seed in range(200, 212)]
    (tmp_path / "patients.csv").write_text("\n".join(["slide_id,patient_id,grade", *rows]))
    histograde.calibrate(fast_lab.grader, slides, tmp_path / "patients.csv", out=tmp_path / "here", by_patient=True)
    with pytest.raises(HistogradeError, match="all of a patient's tiles together"):
        histograde.grade(tmp_path / "here", slides, out=tmp_path / "run", fast=True)


def test_a_certified_grader_never_takes_the_fast_pass_unasked(fast_lab, tmp_path):
    cohort = fast_lab.grader.parent
    options = TRAINING | {"encoder": fast_lab.grader / "encoder", "certify": True}
    histograde.train(cohort / "slides", cohort / "labels.csv", out=tmp_path, **options)
    assert "holds only for the full pass" in json.loads((tmp_path / "grader.json").read_text())["fast_note"]


@pytest.mark.parametrize("change", [{"accepted": True}, {"answers": {"high_grade": "no"}}])
def test_a_missed_lesion_short_of_cancer_counts_against_the_fast_pass(change):
    withheld = {"grade": 0, "accepted": False, "answers": {"high_grade": "unsure"}}
    slide = Comparison(2, SimpleNamespace(**withheld), SimpleNamespace(**withheld | change), 100, 30)
    agreement = agreement_of([slide], DYSPLASIA)
    assert (agreement.cancers_cleared, agreement.new_errors) == (0, 1)
    assert "the full pass withheld" in shortcoming(agreement)


def test_what_cannot_be_fast_is_refused_with_the_reason(fast_lab, lab, tmp_path):
    released = next((Path(__file__).parents[1] / "fixtures" / "format-1").rglob("grader.json")).parent
    cohort = fast_lab.grader.parent
    histograde.embed(cohort / "slides", out=tmp_path / "features", like=fast_lab.grader, device="cpu")
    histograde.train(tmp_path / "features", cohort / "labels.csv", out=tmp_path / "of features", **TRAINING)
    for grader, options, words in [
        (tmp_path / "of features", {}, "no fast pass. It was given feature files"),
        (lab.grader, {}, "no fast pass. It was given 0 slides of 24 tiles"),
        (released, {}, "no fast pass. It was trained by an earlier version"),
        (fast_lab.grader, {"thorough": True}, "are opposites"),
        (fast_lab.grader, {"cluster": "local"}, "on this machine alone"),
    ]:
        with pytest.raises(HistogradeError, match=words):
            histograde.grade(grader, fast_lab.slides, out=tmp_path / "run", fast=True, **options)
    assert not (tmp_path / "run").exists()

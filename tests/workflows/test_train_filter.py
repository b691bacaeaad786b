import json
import shutil

import cv2
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from histograde import HistogradeError, train_filter
from histograde.cli.main import main
from histograde.features.tissue_filter import TissueFilter
from histograde.slides.sources import SlideSource
from histograde.tissue_filter import training as segmentation

STROMA, GLAND = (225, 150, 195), (95, 45, 140)
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


def painted(mask, rng):
    """With a grain, without which the colours would be taken for pen."""
    grain = cv2.resize(rng.uniform(-30, 30, np.array(mask.shape) // 8), mask.shape[::-1])
    return (np.where(mask[..., None], GLAND, STROMA) + grain[..., None]).astype(np.uint8)


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


@pytest.fixture(scope="module", autouse=True)
def _small_batches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segmentation, "BATCH_PATCHES", 2)
        yield


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """Five folders of two tiles, each with a round gland. The last is a test slide."""
    root, rng = tmp_path_factory.mktemp("drawn"), np.random.default_rng(0)
    for slide in "abcde":
        for tile in range(2):
            mask = cv2.circle(np.zeros((112, 112), np.uint8), rng.integers(25, 87, 2).tolist(), 36, 255, -1)
            save(root / f"images/{slide}/{tile}.jpg", painted(mask > 0, rng))
            save(root / f"masks/{slide}/{tile}.png", mask)
    (root / "table.csv").write_text("slide_id,split\na,train\nb,train\nc,train\nd,train\ne,test")
    return root


@pytest.fixture
def copied(drawn, tmp_path):
    return shutil.copytree(drawn, tmp_path / "copy")


def run(root, out, **changes):
    options = {"table": root / "table.csv", "steps": 1, "device": "cpu", **changes}
    return train_filter(root / "images", root / "masks", out=out, **options)


@pytest.fixture(scope="module", params=["cpu", GPU])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def trained(drawn, tmp_path_factory, device):
    return run(drawn, tmp_path_factory.mktemp("filter"), steps=60, device=device)


def test_the_glands_are_found_in_unseen_tiles(drawn, trained):
    share = np.mean([np.asarray(Image.open(path)) > 0 for path in (drawn / "masks/e").iterdir()])
    assert trained.test.dice > 0.9
    assert trained.test.dice_marking_everything == pytest.approx(2 * share / (1 + share), abs=0.01)
    metrics = json.loads((trained.folder / "metrics.json").read_text())
    assert (metrics["training_patches"], metrics["validation"]["patches"], metrics["test"]["patches"]) == (6, 2, 2)
    assert metrics["test"]["dice"] == trained.test.dice


def test_the_filter_keeps_the_tiles_with_glands_at_any_resolution(trained, tmp_path, device):
    for mpp in (0.5, 2.0):
        side = round(224 / mpp)
        mask = np.zeros((side, 3 * side), bool)
        mask[side // 4 : -side // 4, side + side // 4 : 2 * side - side // 4] = True
        save(tmp_path / "core.png", painted(mask, np.random.default_rng(0)))
        corners, tissue_filter = np.array([[0, 0], [side, 0], [2 * side, 0]]), TissueFilter.load(trained.folder)
        with SlideSource("core", tmp_path / "core.png", "file", mpp).open() as slide:
            assert tissue_filter.shares(slide, corners, side, mpp, device) == pytest.approx([0, 0.25, 0], abs=0.04)
            assert tissue_filter.keeps(slide, corners, side, mpp, device).tolist() == [False, True, False]


def test_a_copy_is_the_same_filter_and_a_damaged_one_is_refused(trained, tmp_path):
    original = TissueFilter.load(trained.folder)
    with pytest.raises(HistogradeError, match="is not a filter"):
        TissueFilter.load(tmp_path)
    original.save(tmp_path)
    assert TissueFilter.load(tmp_path).fingerprint == original.fingerprint
    settings = json.loads((tmp_path / "filter.json").read_text())
    (tmp_path / "filter.json").write_text(json.dumps(settings | {"threshold": 0.6}))
    assert TissueFilter.load(tmp_path).fingerprint != original.fingerprint
    for change, message in [
        ({"format_version": 99}, "newer histograde"),
        ({"weights_sha256": "0"}, "not those"),
        ({"widths": [8]}, "damaged"),
        ({"threshold": 2}, "damaged"),
    ]:
        (tmp_path / "filter.json").write_text(json.dumps(settings | change))
        with pytest.raises(HistogradeError, match=message):
            TissueFilter.load(tmp_path)


def test_test_masks_change_the_score_and_not_the_filter(drawn, copied, tmp_path):
    for path in (copied / "masks/e").iterdir():
        save(path, 255 - np.asarray(Image.open(path)))
    first, second = (run(root, tmp_path / name, steps=3) for root, name in [(drawn, "a"), (copied, "b")])
    assert TissueFilter.load(first.folder).fingerprint == TissueFilter.load(second.folder).fingerprint
    assert first.test != second.test


def test_slides_are_cut_into_patches_under_a_smaller_mask_of_chosen_values(tmp_path):
    values = np.ones((224, 224), np.uint8)
    values[:56] = 3
    for name in "ab":
        pixels = painted(values.repeat(4, 0).repeat(4, 1) == 3, np.random.default_rng(0))
        (tmp_path / "images").mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / f"images/{name}.tiff", pixels, tile=(256, 256))
        save(tmp_path / f"masks/{name}_mask.png", values)
    result = run(tmp_path, tmp_path / "out", table=None, mpp=0.5, mask_values=[3])
    assert (result.validation.patches, result.validation.dice_marking_everything) == (4, 2 * 0.25 / 1.25)
    with pytest.raises(HistogradeError, match="mark all of the tissue"):
        run(tmp_path, tmp_path / "out", table=None, mpp=0.5)
    assert TissueFilter.load(tmp_path / "out")


def test_unusable_pairs_are_named_and_the_rest_are_learned_from(copied, tmp_path, capsys):
    (copied / "masks/a/0.png").write_bytes(b"not an image")
    save(copied / "masks/b/0.png", np.zeros((50, 112), np.uint8))
    shutil.copy(copied / "masks/c/0.png", copied / "masks/c/0_mask.png")
    (copied / "masks/d/0.png").unlink()
    with pytest.raises(SystemExit) as ending:
        main(["train-filter", str(copied / "images"), str(copied / "masks"), f"--out={tmp_path / 'out'}", "--steps=1"])
    said = capsys.readouterr().err
    assert ending.value.code == 1
    for words in ("a/0.jpg was left out. Its mask is damaged", "another shape", "two masks", "no mask: d/0.jpg"):
        assert words in said
    assert "marking everything gives" in said


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 0}, "--steps"),
        ({"filter_mpp": 1000}, "--filter-mpp is 1000"),
        ({"mask_values": [7]}, "mark none of the tissue"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(drawn, tmp_path, change, message):
    with pytest.raises(HistogradeError, match=message):
        run(drawn, tmp_path / "out", **change)
    assert not (tmp_path / "out").exists()


def test_folders_and_tables_that_cannot_teach_are_refused(drawn, tmp_path):
    for images, masks, message in [
        (drawn / "images", drawn / "absent", "is not a folder"),
        (drawn, drawn / "masks", "would be taken for images"),
        (drawn / "images", tmp_path, "No image has a mask"),
    ]:
        with pytest.raises(HistogradeError, match=message):
            train_filter(images, masks, out=tmp_path / "out")
    (tmp_path / "one.csv").write_text("slide_id,patient_id\na,p\nb,p")
    with pytest.raises(HistogradeError, match="2 patients or more"):
        run(drawn, tmp_path / "out", table=tmp_path / "one.csv")

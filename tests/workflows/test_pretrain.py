import json
import os
import socket
import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import histograde
from histograde import HistogradeError, pretrain
from histograde.cli.main import main
from histograde.encoders.trainable import random_encoder
from histograde.pretraining import checkpoint, loop
from histograde.slides.sources import SlideSource

QUICK = {"encoder": "test_resnet", "init": "random", "input_px": 32, "epochs": 3, "batch_size": 8, "device": "cpu"}
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Twelve folders of three tiles, those of every other one darker and finer. The last two are test slides."""
    root, rng = tmp_path_factory.mktemp("cohort"), np.random.default_rng(0)
    rows = ["slide_id,patient_id,grade,split"]
    for number in range(12):
        (folder := root / "slides" / f"s{number:02}").mkdir(parents=True)
        for tile in range(3):
            grain, stain = (32, (130, 70, 150)) if number % 2 else (12, (210, 130, 190))
            blots = (stain + rng.integers(-45, 45, (grain, grain, 1))).astype(np.uint8)
            Image.fromarray(cv2.resize(blots, (64, 64))).save(folder / f"{tile}.png")
        rows.append(f"{folder.name},p{number},{'ab'[number % 2]},{'test' if number > 9 else 'train'}")
    (root / "labels.csv").write_text("\n".join(rows))
    return root


def run(cohort, out, **changes):
    return pretrain(cohort / "slides", out=out, **{"table": cohort / "labels.csv", **QUICK, **changes})


def flags(cohort, out, **changes):
    options = {"table": cohort / "labels.csv", "out": out, **QUICK, **changes}
    return ["pretrain", str(cohort / "slides"), *(f"--{k.replace('_', '-')}={v}" for k, v in options.items())]


def interrupt(monkeypatch, at_step):
    def forward(model, tiles, step):
        if step == at_step:
            raise KeyboardInterrupt
        return usual(model, tiles, step)

    usual = loop._SimclrModel.forward
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop._SimclrModel, "forward", forward)


@pytest.fixture(scope="module")
def trained(cohort, tmp_path_factory):
    return run(cohort, tmp_path_factory.mktemp("encoder"))


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_views_of_a_tile_come_to_be_told_from_the_rest(cohort, tmp_path, device):
    result = run(cohort, tmp_path, epochs=40, batch_size=28, learning_rate=3e-3, device=device)
    assert np.mean(result.losses[-10:]) < result.losses[0] - 0.25
    start = load_file(random_encoder("test_resnet", 0).folder / "model.safetensors")
    assert not torch.equal(load_file(tmp_path / "model.safetensors")["conv1.0.weight"], start["conv1.0.weight"])


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_an_interrupted_run_goes_on_to_the_same_encoder(cohort, tmp_path, monkeypatch, caplog, device):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    whole = run(cohort, tmp_path / "whole", device=device)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt(patch, at_step=4)
        run(cohort, tmp_path / "cut", device=device)
    with caplog.at_level("INFO", "histograde"):
        resumed = run(cohort, tmp_path / "cut", device=device)
    assert "Going on from step 4 of 9" in caplog.text
    assert (resumed.encoder.pin.fingerprint, resumed.losses) == (whole.encoder.pin.fingerprint, whole.losses)
    assert not list((tmp_path / "cut").glob("checkpoint*"))


def test_a_checkpoint_serves_only_its_own_settings_and_a_damaged_one_is_named(cohort, tmp_path, monkeypatch):
    other = run(cohort, tmp_path / "other", seed=1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt(patch, at_step=2)
        run(cohort, tmp_path / "cut")
    (saved,) = (tmp_path / "cut").glob("checkpoint*")
    saved.write_bytes(saved.read_bytes()[:999])
    with pytest.raises(HistogradeError, match="is damaged"):
        run(cohort, tmp_path / "cut")
    assert run(cohort, tmp_path / "cut", seed=1).losses == other.losses


def test_a_finished_run_is_not_made_again(cohort, trained, monkeypatch):
    interrupt(monkeypatch, at_step=0)
    assert run(cohort, trained.encoder.folder) == trained


def test_test_rows_are_never_opened_and_change_nothing(cohort, trained, tmp_path, monkeypatch):
    opened, usual = [], SlideSource.open
    monkeypatch.setattr(SlideSource, "open", lambda source: opened.append(source.slide_id) or usual(source))
    run(cohort, tmp_path / "a")
    assert opened == [f"s{number:02}" for number in range(10)]
    pd.read_csv(cohort / "labels.csv")[:10][::-1].to_csv(tmp_path / "train.csv", index=False)
    assert run(cohort, tmp_path / "b", table=tmp_path / "train.csv").losses == trained.losses


@pytest.mark.parametrize(
    ("rows", "message"), [("s00,p,test\ns01,q,test", "Every slide"), ("s00,p,train\ns01,p,test\ns02,q,train", "'p'")]
)
def test_a_table_that_would_leak_test_patients_is_refused(cohort, tmp_path, rows, message):
    (tmp_path / "table.csv").write_text(f"slide_id,patient_id,split\n{rows}")
    with pytest.raises(HistogradeError, match=message):
        run(cohort, tmp_path / "out", table=tmp_path / "table.csv")


def test_embed_train_and_grade_take_the_encoder_and_the_grader_carries_it(cohort, tmp_path):
    encoder = run(cohort, tmp_path / "encoder").encoder.folder
    histograde.embed(cohort / "slides", encoder=encoder, out=tmp_path / "features")
    assert len(list((tmp_path / "features").glob("*.h5"))) == 12
    labels, grader = cohort / "labels.csv", tmp_path / "grader"
    histograde.train(cohort / "slides", labels, grades="a,b", method="linear", encoder=encoder, folds=3, out=grader)
    encoder.rename(tmp_path / "moved")
    histograde.grade(grader, [cohort / "slides/s10", cohort / "slides/s11"], out=tmp_path / "grades")
    grades = pd.read_csv(tmp_path / "grades/grades.csv", index_col="slide_id")["grade"]
    assert grades.to_dict() == {"s10": "a", "s11": "b"}
    with pytest.raises(HistogradeError, match="needs pixels"):
        pretrain(tmp_path / "features", out=tmp_path / "out", **QUICK)


def test_an_encoder_can_be_trained_further_but_not_over_itself(cohort, trained, tmp_path):
    further = {"encoder": trained.encoder.folder, "init": "pretrained", "input_px": None, "epochs": 1}
    assert run(cohort, tmp_path, **further).encoder.pin.recipe.input_px == 32
    assert json.loads((tmp_path / "pretraining.json").read_text())["start"] == trained.encoder.pin.fingerprint
    with pytest.raises(HistogradeError, match="the encoder to start from"):
        run(cohort, trained.encoder.folder, **further)


def test_a_transformer_is_trained_at_any_size_that_its_patches_fit(cohort, tmp_path):
    vit = {"encoder": "test_vit", "epochs": 1, "tiles_per_slide": 1}
    assert run(cohort, tmp_path / "a", input_px=None, **vit).encoder.pin.recipe.input_px == 112
    with pytest.raises(HistogradeError, match="divisible by patch size"):
        run(cohort, tmp_path / "b", input_px=50, **vit)


def test_whole_slides_give_their_share_of_tiles_and_a_broken_one_is_left_out(tmp_path, capsys):
    from histograde.synthetic.pyramid import write_pyramid

    pixels = np.random.default_rng(0).integers((150, 60, 140), (220, 130, 210), (512, 512, 3), np.uint8)
    write_pyramid(tmp_path / "slides/good.tiff", pixels, 2.0)  # tissue to the edges, so the margins lie outside
    (tmp_path / "slides/broken.svs").write_bytes(b"not a slide")
    (tmp_path / "labels.csv").write_text("slide_id\ngood\nbroken")
    with pytest.raises(SystemExit) as ending:
        main(flags(tmp_path, tmp_path / "out", tiles_per_slide=12, epochs=1))
    assert ending.value.code == 1
    assert "broken was left out" in capsys.readouterr().err
    record = json.loads((tmp_path / "out/pretraining.json").read_text())
    assert (record["tiles"], record["slides"], record["slides_failed"]) == (12, 1, 1)


def test_two_processes_share_the_tiles_and_write_one_encoder(cohort, trained, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, "-m", *torchrun, "-m", "histograde", *flags(cohort, tmp_path, temperature=100)]
    done = subprocess.run(command, env=os.environ | loopback, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Encoder: ") == 1
    record = json.loads((tmp_path / "pretraining.json").read_text())
    assert record["tiles"] == trained.tiles == 30
    assert record["losses"][0] == pytest.approx(np.log(15), abs=0.05)  # among 16 views; a process has only 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epochs": 0}, "--epochs is 0"),
        ({"batch_size": 1}, "--batch-size is 1"),
        ({"temperature": float("nan")}, "--temperature is nan"),
        ({"learning_rate": -1}, "--learning-rate is -1"),
        ({"learning_rate": 1e30}, "diverged"),
        ({"input_px": 8}, "--input-px is 8"),
        ({"init": "imagenet"}, "pretrained or random"),
        ({"device": "tpu"}, "--device is"),
    ],
)
def test_a_bad_setting_is_refused_and_leaves_no_encoder(cohort, tmp_path, change, message):
    with pytest.raises(HistogradeError, match=message):
        run(cohort, tmp_path, **change)
    assert not (tmp_path / "model.safetensors").exists()


def test_too_few_tiles_and_a_folder_of_other_files_are_refused(cohort, tmp_path):
    with pytest.raises(HistogradeError, match="needs 4 tiles or more, and the slides gave 3"):
        pretrain(cohort / "slides/s00", out=tmp_path / "out", **QUICK)
    with pytest.raises(HistogradeError, match="did not write"):
        run(cohort, cohort)

import numpy as np
import pytest
import torch
from PIL import Image
from training.planted import FOLD, SLIDES, three_grades

import histograde
from histograde.scales.scale import Scale
from histograde.training.bags.cross_validation import BagTask, cross_validate
from histograde.training.bags.data import BagSet
from histograde.training.methods.table import METHODS
from histograde.training.settings import TrainingSettings

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

THREE = Scale(name="three", grades=("none", "mild", "severe"))


@pytest.mark.parametrize("method", [name for name, each in METHODS.items() if each.fit and not each.votes])
def test_a_head_learns_on_the_gpu_and_comes_back_to_the_cpu(method):
    on_cpu, truth = three_grades()
    bags = BagSet(SLIDES, lambda index: on_cpu.batch([index]).tiles.numpy(), "cuda:0", memory_bytes=10_000)
    settings = TrainingSettings(epochs=20, learning_rate=5e-3)
    task = BagTask(bags, truth, THREE.cost_matrix, [FOLD], THREE, [None] * SLIDES, settings)
    fitted = cross_validate(method, task, lambda _: None)
    assert np.mean(fitted.logits[FOLD.held_out].argmax(axis=1) == truth[FOLD.held_out]) > 0.9
    assert {tensor.device.type for tensor in fitted.heads[0].state_dict().values()} == {"cpu"}


@pytest.mark.parametrize(("method", "init"), [("auto", "pretrained-frozen"), ("teacher-student", "pretrained")])
def test_train_runs_on_the_gpu(tiny_encoder, tmp_path, method, init):
    rng, shades = np.random.default_rng(0), [(235, 170, 205), (190, 110, 190), (110, 45, 120)]
    slides, tiles = ["slide_id,grade,split"], ["slide_id,tile,grade"]
    for number in range(45):
        (tmp_path / "slides" / f"s{number}").mkdir(parents=True)
        slides.append(f"s{number},{THREE.grades[number % 3]},{'test' if number < 9 else 'train'}")
        for name, grade in enumerate([0, 0, *[number % 3] * 4]):
            pixels = (shades[grade] + rng.normal(0, 9, (64, 64, 1))).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / "slides" / f"s{number}" / f"{name}.png")
            tiles += [f"s{number},{name}.png,{THREE.grades[grade]}"] * (name % 2)
    (tmp_path / "labels.csv").write_text("\n".join(slides))
    (tmp_path / "tiles.csv").write_text("\n".join(tiles))
    options = {"method": method, "init": init, "encoder": tiny_encoder, "teacher": str(tiny_encoder), "epochs": 20}
    result = histograde.train(
        *(tmp_path / "slides", tmp_path / "labels.csv"),
        **{"out": tmp_path / "out", "scale": THREE, "tile_labels": tmp_path / "tiles.csv", "device": "cuda"},
        **options,
    )
    assert result.metrics["accuracy"]["value"] == 1

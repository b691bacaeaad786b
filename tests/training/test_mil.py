from dataclasses import replace

import numpy as np
import pytest
import torch
from training.planted import FOLD, SLIDES, planted, three_grades

from histograde.execution.errors import HistogradeError
from histograde.models.catalogue import HEADS, MIL_HEADS
from histograde.scales.builtin import GLEASON
from histograde.scales.gleason import PATTERNS, grade_group
from histograde.scales.scale import Scale
from histograde.training.bags.loop import Schedule, logits_of
from histograde.training.bags.mil import fit_mil, head_options, mil_schedule
from histograde.training.settings import TrainingSettings

THREE = Scale(name="three", grades=("none", "mild", "severe"))
QUICK = TrainingSettings(epochs=10, learning_rate=5e-3, batch_size=12)
PAIRS = [(0, 0), (3, 3), (4, 4), (3, 5)] * (SLIDES // 4)
GROUPS = np.array([grade_group(*pair) for pair in PAIRS])


@pytest.fixture(scope="module")
def gleason_bags():
    return planted([[pattern for pattern in pair if pattern] for pair in PAIRS])


def accuracy(head, bags, truth):
    return (logits_of(head, bags, FOLD.held_out).argmax(dim=1).numpy() == truth[FOLD.held_out]).mean()


@pytest.mark.parametrize("name", MIL_HEADS)
def test_a_planted_signal_is_found_and_shown(name):
    bags, truth = three_grades()
    head, _ = fit_mil(name, bags, truth, [None] * SLIDES, THREE, FOLD, 0, QUICK)
    assert accuracy(head, bags, truth) >= 0.9
    for slide in FOLD.held_out[truth[FOLD.held_out] > 0]:
        tiles = bags.batch([slide]).tiles
        assert head.tile_logits(tiles).log_softmax(dim=1)[:, truth[slide]].argmax() < 3


@pytest.mark.parametrize("name", MIL_HEADS)
def test_the_cost_loss_learns_groups_and_the_scores_within_them(name, gleason_bags):
    # DSMIL's classifiers are linear in the features, and with only six they need long steps.
    settings = replace(QUICK, loss="cost", epochs=20, learning_rate=0.03 if name == "dsmil" else QUICK.learning_rate)
    head, _ = fit_mil(name, gleason_bags, GROUPS, PAIRS, GLEASON, FOLD, 0, settings)
    assert accuracy(head, gleason_bags, GROUPS) >= 0.9
    likeliest = head.score_probabilities(gleason_bags.batch(FOLD.held_out)).flatten(1).argmax(dim=1).tolist()
    called = [(PATTERNS[index // 4], PATTERNS[index % 4]) for index in likeliest]
    assert np.mean([pair == PAIRS[slide] for pair, slide in zip(called, FOLD.held_out, strict=True)]) >= 0.9


def test_groups_alone_are_enough(gleason_bags):
    head, _ = fit_mil("clam", gleason_bags, GROUPS, [None] * SLIDES, GLEASON, FOLD, 0, QUICK)
    assert accuracy(head, gleason_bags, GROUPS) >= 0.9


@pytest.mark.parametrize(
    ("name", "term", "layer"), [("dsmil", "max_instance", "scorer"), ("clam", "instance", "clusters")]
)
def test_a_heads_own_loss_trains_its_tile_layer(name, term, layer, gleason_bags):
    head, slides = HEADS[name](6, 6, patterns=True), [0, 1, 2, 3]
    targets = head.layout.targets(torch.from_numpy(GROUPS), PAIRS).of(slides)
    terms = head.losses(gleason_bags.batch(slides), targets, torch.sum)
    assert set(terms) == {"slide", term}
    terms[term].backward()
    assert getattr(head, layer).weight.grad.abs().sum(dim=1).all()


@pytest.mark.parametrize("name", MIL_HEADS)
def test_a_head_is_rebuilt_from_its_options_and_weights(name, gleason_bags):
    head, _ = fit_mil(name, gleason_bags, GROUPS, PAIRS, GLEASON, FOLD, 0, TrainingSettings(epochs=1, batch_size=48))
    rebuilt = HEADS[name](6, 6, **head_options(name, GLEASON))
    rebuilt.load_state_dict(head.state_dict())
    assert torch.equal(
        logits_of(rebuilt, gleason_bags, FOLD.validation), logits_of(head, gleason_bags, FOLD.validation)
    )


def test_the_seed_decides_and_held_out_labels_do_not():
    (bags, truth), settings = three_grades(), TrainingSettings(epochs=2)
    relabelled = np.where(np.arange(SLIDES) < FOLD.held_out[0], truth, 0)
    first, again, other = (
        fit_mil("clam", bags, labels, [None] * SLIDES, THREE, FOLD, seed, settings)[1]
        for labels, seed in [(truth, 0), (relabelled, 0), (truth, 1)]
    )
    assert first == again != other


def test_settings_override_the_schedule_even_with_no_decay():
    paper = TrainingSettings(epochs=15, learning_rate=1e-3, batch_size=32, weight_decay=0, patience=15)
    assert mil_schedule("transmil", paper, 10_000) == Schedule(1e-3, 0, 32, 15, 15)


def test_a_large_cohort_takes_larger_batches_and_fewer_epochs():
    small, large = (mil_schedule("abmil", TrainingSettings(), slides) for slides in (100, 10_000))
    assert (small.batch_bags, small.max_epochs, large.batch_bags, large.max_epochs) == (8, 80, 32, 20)


@pytest.mark.parametrize("wrong", [{"loss": "mse"}, {"epochs": 0}, {"learning_rate": np.nan}, {"batch_size": -1}])
def test_impossible_settings_are_refused(wrong):
    with pytest.raises(HistogradeError, match=next(iter(wrong)).replace("_", "-")):
        TrainingSettings(**wrong)

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from training.planted import FOLD, three_grades

from histograde.models.catalogue import HEADS
from histograde.models.losses import one_sided_regression
from histograde.optimisation.state import LossCurve
from histograde.training.bags.loop import Schedule, logits_of, train_head, upsampled


@pytest.mark.parametrize(
    ("name", "loss", "learning_rate"),
    [
        ("linear", cross_entropy, 0.2),
        ("topk", cross_entropy, 0.1),
        ("ordinal", partial(one_sided_regression, costs=1 - torch.eye(3)), 3e-3),
    ],
)
def test_a_planted_signal_is_found(name, loss, learning_rate):
    torch.manual_seed(0)
    (bags, truth), head = three_grades(), HEADS[name](6, 3)
    train_head(head, loss, bags, truth, FOLD, Schedule(learning_rate, 0, 16, max_epochs=15, patience=15), seed=0)
    assert (logits_of(head, bags, FOLD.held_out).argmax(dim=1).numpy() == truth[FOLD.held_out]).mean() >= 0.9


def test_early_stopping_restores_the_best_epoch():
    (bags, truth), head = three_grades(), HEADS["topk"](6, 3)
    truth[FOLD.validation[:3]] = np.roll(
        truth[FOLD.validation[:3]], 1
    )  # Wrong labels, so that growing sure comes to cost.
    curve = train_head(head, cross_entropy, bags, truth, FOLD, Schedule(0.03, 0, 16, max_epochs=99, patience=4), seed=0)
    assert 0 < curve.best_epoch == len(curve.validation) - 5
    restored = cross_entropy(logits_of(head, bags, FOLD.validation), torch.from_numpy(truth[FOLD.validation]))
    assert float(restored) == pytest.approx(min(curve.validation))


def test_an_epoch_that_diverged_is_not_the_best():
    assert LossCurve(validation=[2.0, 1.0, np.nan]).best_epoch == 1


def test_only_rare_grades_are_shown_half_as_often_again():
    truth = np.repeat([1, 0, 1, 2], [5, 30, 4, 20])
    shown = upsampled(np.arange(5, len(truth)), truth, np.random.default_rng(0))
    assert np.bincount(truth[shown]).tolist() == [30, 6, 20]
    assert set(shown) == set(range(5, len(truth)))
    assert np.bincount(shown).max() == 2

import numpy as np
import torch
from scipy.special import softmax

from histograde.scales.builtin import GLEASON
from histograde.training.bags.data import BagSet
from histograde.training.bags.topk import fit_topk
from histograde.training.folds import make_folds
from histograde.training.selection import weigh_candidates

BAGS = [np.random.default_rng(size).normal(3, 2, (size, 8)).astype(np.float32) for size in (5, 40, 7, 20)]


def test_bags_past_the_memory_limit_are_read_again_and_come_out_the_same():
    reads = []
    held, bounded = BagSet(4, BAGS.__getitem__), BagSet(4, lambda i: reads.append(i) or BAGS[i], memory_bytes=200)
    reads.clear()
    assert torch.equal(bounded.batch([3, 0, 1]).tiles, held.batch([3, 0, 1]).tiles)
    assert reads == [3, 1]


def test_a_narrowed_bag_is_standardised_as_the_whole():
    whole = BagSet(4, BAGS.__getitem__)
    assert torch.equal(whole.narrowed([np.array([1, 4])] * 4).batch([1]).tiles, whole.batch([1]).tiles[[1, 4]])


def test_topk_finds_three_tiles_among_a_hundred():
    rng, truth = np.random.default_rng(0), np.arange(80) % 2
    bags = rng.normal(size=(80, 100, 32)).astype(np.float32)
    bags[truth == 1, :3, :4] += 3
    bag_set = BagSet(80, bags.__getitem__)
    head = fit_topk(bag_set, truth, 2, np.arange(50), prior=0.25, seed=0)
    assert (head(bag_set.batch(range(50, 80))).argmax(dim=1).numpy() == truth[50:]).all()


def test_auto_takes_one_missed_cancer_for_worse_than_several_near_misses():
    truth = np.array([0, 0, 1, 2, 3, 4, 5, 5])
    calls = {"abmil": [0, 0, 0, 2, 3, 4, 5, 5], "supervised": [0, 1, 2, 3, 3, 4, 5, 5]}
    given = {name: 0.9 * np.eye(6)[own] + 0.1 / 6 for name, own in calls.items()}
    chosen = weigh_candidates(given, truth, GLEASON, [])[0]
    assert (chosen.methods, chosen.missed_cancers) == (("supervised",), 0)


def test_auto_does_not_reward_calling_everything_cancer():
    truth = np.repeat([0, 1], 6)
    benign = {"linear": np.tile([0.4, 0.3], 6), "topk": np.array([0.9] * 6 + [0.6] + [0.1] * 5)}
    given = {name: np.pad(np.column_stack([p, 1 - p]), ((0, 0), (0, 4))) for name, p in benign.items()}
    weighed = {each.methods: each for each in weigh_candidates(given, truth, GLEASON, [])}
    assert (weighed["linear",].missed_cancers, weighed["topk",].missed_cancers) == (0, 1)
    assert weighed["topk",].cost < weighed["linear",].cost


def test_no_patient_both_picks_a_folds_checkpoint_and_judges_it():
    patients = np.repeat(np.arange(20), 3).astype(str)
    for is_validation in (np.zeros(60, bool), np.arange(60) < 9):
        folds = make_folds(patients.tolist(), np.arange(60) % 4, is_validation, 5, seed=0)
        for fold in folds:
            parts = [set(patients[part]) for part in (fold.train, fold.validation, fold.held_out)]
            assert all(parts)
            assert sum(map(len, parts)) == len(set.union(*parts)) == 20
        assert sorted(np.concatenate([fold.held_out for fold in folds])) == np.flatnonzero(~is_validation).tolist()


def test_auto_stacks_near_equals_and_leaves_out_a_method_that_is_far_behind():
    rng, truth = np.random.default_rng(0), np.arange(300) % 6
    signals = {"pooled": 2, "linear": 0.5, "topk": 2}
    given = {name: softmax(own * np.eye(6)[truth] + rng.normal(size=(300, 6)), axis=1) for name, own in signals.items()}
    chosen, *others = weigh_candidates(given, truth, GLEASON, [])
    assert (chosen.methods, len(chosen.weights)) == (("pooled", "topk"), 2)
    assert chosen.log_loss < min(each.log_loss for each in others)

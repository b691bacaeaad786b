"""What holds for every head that pools vectors. A vote of tiles counts them, and has tests of its own."""

import pytest
import torch

from histograde.models.catalogue import HEADS, MIL_HEADS
from histograde.models.head import Bags
from histograde.models.pooled import cumulative_logits
from histograde.models.scorers import NEVER

WIDTH = 6
POOLING = [name for name in HEADS if name != "vote"]
EVERY = [(name, {}) for name in POOLING] + [(name, {"patterns": True}) for name in MIL_HEADS]
INSTANCE_BASED = {"abmil-instance", "class-attention-instance", "additive", "dsmil"}


def build(name, options):
    torch.manual_seed(0)
    head = HEADS[name](WIDTH, 6, **options, **({"hidden": 16} if name in MIL_HEADS else {}))
    with torch.no_grad():
        for weights in head.parameters():  # Some start at zero, where every claim below would hold for nothing.
            weights += 0.1 * torch.randn_like(weights)
    return head.eval().requires_grad_(False)


def every(*without):
    cases = [case for case in EVERY if case[0] not in without]
    return pytest.mark.parametrize(("name", "options"), cases, ids=["-".join([name, *rest]) for name, rest in cases])


def close(first, second):
    torch.testing.assert_close(first, second, atol=1e-4, rtol=1e-4)


@every("transmil")
def test_order_does_not_matter(name, options):
    head, tiles = build(name, options), torch.randn(23, WIDTH)
    close(head(Bags.of([tiles[torch.randperm(23)]])), head(Bags.of([tiles])))


@every()
@pytest.mark.parametrize("training", [False, True])
def test_company_does_not_matter(name, options, training):
    head = build(name, options).train(training)
    for module in head.modules():
        if isinstance(module, torch.nn.Dropout):
            module.eval()
    bags = [torch.randn(size, WIDTH) * spread for size, spread in [(7, 1), (300, 4), (1, 1), (9, 2), (310, 1), (2, 1)]]
    alone = torch.cat([head(Bags.of([bag])) for bag in bags])
    assert alone.shape == (6, 6)
    assert alone.std(dim=0).max() > 1e-3
    close(head(Bags.of(bags)), alone)


@every("pooled")
def test_a_tiles_logits_are_those_of_a_bag_of_one(name, options):
    head, tiles = build(name, options), torch.randn(5, WIDTH)
    close(head.tile_logits(tiles), head(Bags.of(tiles.split(1))))


@every("transmil", "topk")
def test_more_of_the_same_tissue_changes_nothing(name, options):
    head, tiles = build(name, options), torch.randn(10, WIDTH)
    close(head(Bags.of([tiles.repeat(50, 1)])), head(Bags.of([tiles])))


@pytest.mark.parametrize("name", POOLING)
@pytest.mark.parametrize("size", [1, 50_000])
def test_the_smallest_and_largest_bags(name, size):
    head, tiles = build(name, {"patterns": True} if name in MIL_HEADS else {}), torch.randn(size, WIDTH)
    assert head(Bags.of([tiles])).isfinite().all()
    evidence, attention = head.tile_logits(tiles), head.attention(tiles)
    assert evidence.shape == (size, 6)
    assert evidence.isfinite().all()
    if name not in ("linear", "topk"):
        assert attention.shape == (size,)
        assert attention.min() >= 0
        assert float(attention.sum()) == pytest.approx(1, abs=1e-4)


@every()
def test_only_instance_based_heads_classify_tiles(name, options):
    logits = build(name, options).tile_class_logits(torch.randn(3, WIDTH))
    if name in INSTANCE_BASED:
        assert logits.shape == (3, 4 if options else 6)
    else:
        assert logits is None


@every()
def test_only_heads_with_patterns_give_scores(name, options):
    head, bags = build(name, options), Bags.of([torch.randn(4, WIDTH), torch.randn(2, WIDTH)])
    scores = head.score_probabilities(bags)
    if options:
        close(scores[:, 1, 2], head(bags).softmax(dim=1)[:, 2])
    else:
        assert scores is None


@every()
@pytest.mark.parametrize("size", [1, 2, 40])
def test_a_grader_runs_a_head_as_training_did(name, options, size):
    head, tiles = build(name, options), torch.randn(size, WIDTH)
    scorer = head.as_scorer()
    close(torch.from_numpy(scorer.bag_logits(tiles.numpy())).float(), head(Bags.of([tiles]))[0])
    close(torch.from_numpy(scorer.tile_logits(tiles.numpy())).float(), head.tile_logits(tiles))


def test_pooled_scores_by_the_odds_that_it_is_fitted_with():
    head, tiles = build("pooled", {}), 50 * torch.randn(40, WIDTH)
    scores = tiles @ (head.mean_weight + head.tile_weight) + head.bias
    close(head.tile_logits(tiles), cumulative_logits(scores, head.cuts).clamp(min=NEVER))


def test_additive_contributions_sum_to_the_logits():
    head, bags = build("additive", {}), Bags.of([torch.randn(4, WIDTH), torch.randn(9, WIDTH)])
    close(torch.stack([part.sum(dim=0) for part in head.contributions(bags).split([4, 9])]), head(bags))


@pytest.mark.parametrize("name", ["abmil-instance", "additive", "clam-sb"])
def test_the_heatmap_weighed_by_attention_is_the_logits(name):
    head, tiles = build(name, {}), torch.randn(12, WIDTH)
    close(head.attention(tiles) @ head.tile_logits(tiles), head(Bags.of([tiles]))[0])


def test_a_gate_changes_the_attention():
    head, tiles = build("abmil", {"gated": True}), torch.randn(12, WIDTH)
    gated = head.attention(tiles)
    head.scores.gate = None
    assert not torch.allclose(gated, head.attention(tiles), atol=1e-4)


def test_dsmil_is_the_mean_of_its_streams_and_the_first_is_the_highest_tile():
    head, tiles = build("dsmil", {}), torch.randn(12, WIDTH)
    critical, pooled = head.streams(Bags.of([tiles]))
    close(critical[0], head.tile_class_logits(tiles).amax(dim=0))
    close(head(Bags.of([tiles])), (critical + pooled) / 2)


def test_no_amount_of_benign_tissue_dilutes_topk():
    head = HEADS["topk"](1, 2)
    torch.nn.init.ones_(head.scorer.weight)
    lesion = torch.tensor([[3.0], [4.0], [5.0]])
    assert head(Bags.of([lesion, torch.cat([lesion, -torch.ones(1000, 1)])])).tolist() == [[0, 4], [0, 4]]

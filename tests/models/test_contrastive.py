import math

import pytest
import torch

from histograde.models.contrastive import contrastive_loss


def test_the_loss_is_the_papers_formula():
    projections = torch.randn(6, 5, generator=torch.Generator().manual_seed(0))
    unit, terms = projections / projections.norm(dim=1, keepdim=True), []
    for view, partner in enumerate([1, 0, 3, 2, 5, 4]):
        weights = [math.exp(unit[view] @ other / 0.3) for other in unit]
        terms.append(-math.log(weights[partner] / (sum(weights) - weights[view])))
    assert contrastive_loss(projections, 0.3).item() == pytest.approx(sum(terms) / 6, rel=1e-5)


def test_collapsed_views_score_as_chance_and_matched_ones_as_nothing():
    assert contrastive_loss(torch.ones(8, 4), 0.1).item() == pytest.approx(math.log(7))
    assert contrastive_loss(torch.eye(4).repeat_interleave(2, dim=0), 0.05).item() < 1e-6

import pytest
import torch

from histograde.models.losses import one_sided_regression
from histograde.scales.builtin import DYSPLASIA

COSTS = torch.tensor(DYSPLASIA.costs)


@pytest.mark.parametrize(
    ("percents", "risks"),
    [
        ([70, 20, 7, 3], [-0.76, 1.50, 3.17, 4.36]),
        ([40, 10, 10, 40], [0.91, 2.58, 2.65, 0.93]),
        ([40, 5, 25, 30], [0.91, 3.30, 1.50, 1.39]),
    ],
)
def test_the_optimum_is_the_one_solved_for_numerically(percents, risks):
    truth, logits = torch.arange(4).repeat_interleave(torch.tensor(percents)), torch.zeros(4, requires_grad=True)
    for _ in range(300):
        (gradient,) = torch.autograd.grad(one_sided_regression(logits.expand(100, 4), truth, COSTS), logits)
        logits = logits - 4 * gradient
    assert (-logits).tolist() == pytest.approx(risks, abs=0.01)


def test_huge_risks_do_not_overflow():
    logits = torch.tensor([[1e4, -1e4, -1e4, -1e4]])
    assert float(one_sided_regression(logits, torch.tensor([0]), COSTS)) == 0
    assert float(one_sided_regression(logits, torch.tensor([3]), COSTS)) == pytest.approx(20_001)

"""Define the losses that take (bags, grades) logits."""

import torch
from torch import Tensor, nn


def one_sided_regression(logits: Tensor, truth: Tensor, costs: Tensor) -> Tensor:
    """Return the smooth one-sided regression loss of Chung, Lin and Yang, on risks r = -logits.

    The sum over grades k of ln(1 + exp(z (r_k - costs[truth, k]))), where z is 1 for the true grade and -1 for the
    others. It punishes too high a risk for the true grade, and a risk below its cost for any other.
    """
    signs = torch.where(nn.functional.one_hot(truth, len(costs)).bool(), 1.0, -1.0)
    return nn.functional.softplus(signs * (-logits - costs[truth])).sum(dim=1).mean()

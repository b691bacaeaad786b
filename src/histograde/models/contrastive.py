"""Define SimCLR's projection head and loss (Chen et al.)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

HIDDEN_WIDTH = 512
PROJECTION_WIDTH = 128


def projector(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, HIDDEN_WIDTH, bias=False),
        nn.BatchNorm1d(HIDDEN_WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(HIDDEN_WIDTH, PROJECTION_WIDTH),
    )


def contrastive_loss(projections: Tensor, temperature: float) -> Tensor:
    """Return the NT-Xent loss of picking each view's partner. Rows 2i and 2i + 1 are the two views of tile i."""
    unit = functional.normalize(projections, dim=1)
    views = torch.arange(len(unit), device=unit.device)
    similarity = (unit @ unit.T / temperature).masked_fill(views[:, None] == views, -torch.inf)
    return functional.cross_entropy(similarity, views ^ 1)

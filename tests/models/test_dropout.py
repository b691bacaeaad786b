import pytest
import torch

from histograde.models.dropout import Dropout


@pytest.mark.parametrize("share", [0.1, 0.4])
def test_each_place_is_dropped_at_the_stated_rate_and_the_mean_is_kept(share):
    torch.manual_seed(0)
    out = Dropout(share)(torch.ones(50_001, 7))
    assert (out == 0).float().mean(dim=0).tolist() == pytest.approx([share] * 7, abs=0.01)
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    in_one_draw = out.flatten()[:350_000].view(-1, 4).T
    assert (torch.corrcoef(in_one_draw) - torch.eye(4)).abs().max() < 0.02


def test_nothing_is_dropped_in_grading():
    tiles = torch.randn(5, 3)
    assert torch.equal(Dropout(0.4).eval()(tiles), tiles)

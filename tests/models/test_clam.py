import pytest
import torch
from torch.nn.functional import cross_entropy

from histograde.models.clam import instance_loss
from histograde.models.head import Bags


def smooth_svm(margins, labels):
    """As published: cross-entropy on two scores, with 1 added to the wrong one."""
    scores, labels = torch.stack([torch.zeros_like(margins), margins], dim=1), torch.tensor(labels)
    return float(cross_entropy(scores + 1 - torch.eye(2)[labels], labels))


def loss_of(margins, present, benign):
    """Of one bag, whose tiles come in order of rising attention."""
    size = margins.shape[1]
    attention = torch.arange(float(size)).expand(2, -1)
    bags = Bags.of([torch.zeros(size, 1)])
    return float(instance_loss(bags, attention, margins, torch.tensor(present)[:, None], torch.tensor([benign])))


@pytest.mark.parametrize(("size", "count"), [(40, 8), (15, 7), (2, 1)])
def test_the_most_attended_tiles_are_in_and_the_least_out_and_none_is_both(size, count):
    margins = torch.randn(2, size)
    expected = smooth_svm(torch.cat([margins[1, :count], margins[1, -count:]]), [0] * count + [1] * count)
    assert loss_of(margins, [False, True], benign=False) == pytest.approx(expected, rel=1e-5)


def test_a_benign_slide_has_no_tile_in():
    margins = torch.randn(2, 40)
    expected = smooth_svm(margins[:, -8:].flatten(), [0] * 16)
    assert loss_of(margins, [False, False], benign=True) == pytest.approx(expected, rel=1e-5)


def test_one_tile_or_unknown_patterns_teach_nothing():
    assert loss_of(torch.randn(2, 1), [True, False], benign=False) == 0
    assert loss_of(torch.randn(2, 30), [False, False], benign=False) == 0


def test_a_bag_samples_only_its_own_tiles():
    margins, attention = torch.randn(2, 33), torch.cat([torch.arange(3.0), torch.arange(30.0)]).expand(2, -1)
    bags, present = Bags.of([torch.zeros(3, 1), torch.zeros(30, 1)]), torch.eye(2).bool()
    alone = loss_of(margins[:, :3], [True, False], False) + loss_of(margins[:, 3:], [False, True], False)
    assert float(instance_loss(bags, attention, margins, present, torch.zeros(2).bool())) == pytest.approx(alone / 2)

import pytest
import torch
from torch.nn.functional import cross_entropy

from histograde.execution.errors import HistogradeError
from histograde.models.outputs import PatternOutputs

READING = PatternOutputs(6)
PRIMARY, SECONDARY = [0.1, 0.4, 0.3, 0.2], [0.2, 0.1, 0.6, 0.1]
OUTPUTS = torch.tensor([PRIMARY + SECONDARY]).log() + 1.5


def test_a_benign_half_of_a_pair_takes_the_cancer_pattern():
    expected = [[0.02, 0, 0, 0], [0, 0.13, 0.24, 0.04], [0, 0.03, 0.30, 0.03], [0, 0.02, 0.12, 0.07]]
    torch.testing.assert_close(READING.score_probabilities(OUTPUTS)[0], torch.tensor(expected))


def test_a_groups_probability_is_the_sum_of_its_scores():
    expected = [0.02, 0.13, 0.24, 0.03, 0.30 + 0.04 + 0.02, 0.03 + 0.12 + 0.07]
    torch.testing.assert_close(READING.grade_logits(OUTPUTS).softmax(dim=1)[0], torch.tensor(expected))


@pytest.mark.parametrize(
    ("grade", "pair", "likelihood"),
    [(4, (3, 5), 0.4 * 0.1), (4, (4, 4), 0.3 * 0.6), (4, None, 0.36), (5, None, 0.22), (1, None, 0.4 * 0.1)],
)
def test_the_loss_is_two_cross_entropies_or_else_the_groups(grade, pair, likelihood):
    loss = READING.loss(OUTPUTS, READING.targets(torch.tensor([grade]), [pair]), cross_entropy)
    assert float(torch.exp(-loss)) == pytest.approx(likelihood, rel=1e-4)


def test_a_pair_outside_its_group_is_refused():
    with pytest.raises(HistogradeError, match=r"3\+4 but has grade group 3"):
        READING.targets(torch.tensor([3]), [(3, 4)])


def test_patterns_need_six_grades():
    with pytest.raises(HistogradeError, match="gleason scale"):
        PatternOutputs(4)

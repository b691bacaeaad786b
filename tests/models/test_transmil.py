import pytest
import torch
from torch.nn.functional import conv2d, scaled_dot_product_attention

from histograde.models.nystrom import nystrom_attention, pseudo_inverse, segment_weights
from histograde.models.transmil import PositionCode, SelfAttention


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_nystrom_approaches_exact_attention_as_landmarks_are_added():
    # Neighbouring tokens are alike, as tiles are, and no count of landmarks divides theirs.
    queries, keys, values = torch.nn.functional.interpolate(torch.randn(3, 8, 20), 1001, mode="linear").mT[
        :, None, None
    ]
    exact = scaled_dot_product_attention(queries, keys, values)
    errors = [(nystrom_attention(queries, keys, values, count) - exact).norm() / exact.norm() for count in (4, 16, 64)]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 0.15


def test_each_matrix_is_inverted_on_its_own_scale():
    matrix = (3 * torch.eye(8) + torch.randn(8, 8) / 2).softmax(dim=1)
    inverses = pseudo_inverse(torch.stack([matrix, 1000 * matrix]))
    torch.testing.assert_close(inverses[0], torch.linalg.inv(matrix), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("count", [2, 40, 200])
def test_the_class_token_gets_its_own_row_of_the_whole_layer(count):
    layer, tokens = SelfAttention(16).eval(), torch.randn(2, count, 16)
    torch.testing.assert_close(layer.first_token(tokens)[0], layer(tokens, landmarks=64)[:, 0])


@pytest.mark.parametrize("count", [2, 40, 200])
def test_the_values_are_convolved_along_the_tokens_for_each_head(count):
    layer, values = SelfAttention(16), torch.randn(2, 8, count, 2)
    expected = conv2d(values, layer.along[:, None, :, None], padding=(16, 0), groups=8)
    torch.testing.assert_close(layer._convolved(values), expected)


def test_the_position_code_is_the_sum_of_three_convolutions():
    code, square = PositionCode(3), torch.randn(2, 3, 5, 5)
    parts = [conv2d(square, part.weight, part.bias, padding="same", groups=3) for part in code.children()]
    torch.testing.assert_close(code(square.flatten(2).mT), (square + sum(parts)).flatten(2).mT)


@pytest.mark.parametrize("length", [64, 257, 1000])
def test_landmarks_on_a_gpu_average_the_same_runs_as_on_a_cpu(length):
    tokens = torch.randn(2, length, 4)
    expected = torch.nn.functional.adaptive_avg_pool2d(tokens, (64, 4))
    torch.testing.assert_close(segment_weights(length, 64) @ tokens, expected)

"""Nystrom attention (Xiong et al. 2021) is self-attention whose time and memory grow linearly with the tokens."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

_INVERSE_STEPS = 6


def nystrom_attention(queries: Tensor, keys: Tensor, values: Tensor, landmarks: int) -> Tensor:
    """Return softmax(Q K~') pinv(softmax(Q~ K~')) softmax(Q~ K') V, for inputs of (bags, heads, tokens, width)."""
    query_marks, key_marks = _segment_means(queries, landmarks), _segment_means(keys, landmarks)
    between = (query_marks @ key_marks.mT / queries.shape[-1] ** 0.5).softmax(dim=-1)
    gathered = pseudo_inverse(between) @ scaled_dot_product_attention(query_marks, keys, values)
    return scaled_dot_product_attention(queries, key_marks, gathered)


def pseudo_inverse(matrices: Tensor) -> Tensor:
    """Approximate the pseudo-inverses by iteration. Each matrix is scaled by its own norms, not by its batch's."""
    one, infinity = (matrices.abs().sum(dim=dim, keepdim=True).amax(dim=(-2, -1), keepdim=True) for dim in (-2, -1))
    inverse = matrices.mT / (one * infinity)
    identity = torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)
    for _ in range(_INVERSE_STEPS):
        product = matrices @ inverse
        inverse = inverse @ (13 * identity - product @ (15 * identity - product @ (7 * identity - product))) / 4
    return inverse


def _segment_means(tokens: Tensor, count: int) -> Tensor:
    """Average `count` runs of nearly equal length. Padding to equal lengths would make landmarks of zeros."""
    if tokens.is_cpu:
        return nn.functional.adaptive_avg_pool2d(tokens, (count, tokens.shape[-1]))
    # That pooling has no deterministic gradient on CUDA, and on MPS takes only lengths that divide evenly.
    return segment_weights(tokens.shape[-2], count).to(tokens) @ tokens


def segment_weights(length: int, count: int) -> Tensor:
    """Return the (count, length) matrix that averages the same runs as adaptive average pooling does."""
    runs, places = torch.arange(count)[:, None], torch.arange(length)
    inside = (places >= runs * length // count) & (places * count < (runs + 1) * length)
    return inside / inside.sum(dim=1, keepdim=True)

"""TransMIL (Shao et al. 2021) has two layers of self-attention among the tiles, with a position code between them."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from histograde.models.dropout import Dropout
from histograde.models.head import Bags
from histograde.models.mil import HIDDEN, MilHead
from histograde.models.nystrom import nystrom_attention

DROPOUT = 0.1
ATTENTION_HEADS = 8
LANDMARKS = 64
EXACT_TOKENS_PER_LANDMARK = 4  # up to here, exact attention is the cheaper of the two
_REACH = 16  # of the convolution along the values, to either side


class SelfAttention(nn.Module):
    """This layer computes x + Attention(LayerNorm(x)), on (bags, tokens, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner = ATTENTION_HEADS * math.ceil(width / ATTENTION_HEADS)
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value = (nn.Linear(width, inner, bias=False) for _ in range(3))
        bound = (2 * _REACH + 1) ** -0.5
        self.along = nn.Parameter(torch.empty(ATTENTION_HEADS, 2 * _REACH + 1).uniform_(-bound, bound))
        self.out = nn.Sequential(nn.Linear(inner, width), Dropout(DROPOUT))

    def forward(self, tokens: Tensor, landmarks: int) -> Tensor:
        normed = self.norm(tokens)
        queries, keys, values = (_by_head(layer(normed)) for layer in (self.query, self.key, self.value))
        if tokens.shape[1] <= EXACT_TOKENS_PER_LANDMARK * landmarks:
            attended = nn.functional.scaled_dot_product_attention(queries, keys, values)
        else:
            attended = nystrom_attention(queries, keys, values, landmarks)
        return tokens + self.out((attended + self._convolved(values)).transpose(1, 2).flatten(2))

    def first_token(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first token's output, and its (bags, heads, tokens) attention. One row is cheap to get exactly."""
        normed = self.norm(tokens)
        query, keys, values = _by_head(self.query(normed[:, :1])), _by_head(self.key(normed)), self.value(normed)
        weights = (query @ keys.mT / keys.shape[-1] ** 0.5).softmax(dim=-1)
        taps = nn.functional.pad(self.along[:, None, _REACH:], (0, tokens.shape[1] - _REACH - 1))
        return tokens[:, 0] + self.out(((weights + taps) @ _by_head(values)).flatten(1)), weights[:, :, 0]

    def _convolved(self, values: Tensor) -> Tensor:
        """Convolve each attention head's values along the tokens."""
        count, width = values.shape[-2:]
        if count <= 8 * _REACH:  # On a CPU, a banded matrix is several times faster than a convolution this short.
            steps = torch.arange(count, device=values.device)
            return nn.functional.pad(self.along, (count, count))[:, count + _REACH + steps - steps[:, None]] @ values
        kernels = self.along.repeat_interleave(width, dim=0)[:, None]
        filtered = nn.functional.conv1d(values.mT.flatten(1, 2), kernels, padding=_REACH, groups=len(kernels))
        return filtered.unflatten(1, (-1, width)).mT


class PositionCode(nn.Module):
    """PPEG lays the tiles row by row on a square, and adds their depthwise convolutions of sizes 7, 5 and 3."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.seven, self.five, self.three = (nn.Conv2d(width, width, size, groups=width) for size in (7, 5, 3))

    def forward(self, tiles: Tensor) -> Tensor:
        side, pad = math.isqrt(tiles.shape[1]), nn.functional.pad
        # A sum of convolutions is one convolution by the sum of their kernels.
        kernel = self.seven.weight + pad(self.five.weight, (1,) * 4) + pad(self.three.weight, (2,) * 4)
        bias = torch.stack([part.get_parameter("bias") for part in self.children()]).sum(dim=0)
        square = tiles.mT.unflatten(2, (side, side))
        return tiles + nn.functional.conv2d(square, kernel, bias, padding=3, groups=len(kernel)).flatten(2).mT


class TransMil(MilHead):
    """This head, unlike the others, depends on the order of the tiles, which it takes for their places on a square."""

    def __init__(
        self, width: int, grade_count: int, *, patterns: bool = False, hidden: int = HIDDEN, landmarks: int = LANDMARKS
    ) -> None:
        super().__init__(grade_count, patterns)
        self.landmarks = landmarks
        self.embed = nn.Sequential(nn.Linear(width, hidden), nn.ReLU())
        self.class_token = nn.Parameter(torch.randn(1, 1, hidden))
        self.first, self.position, self.second = SelfAttention(hidden), PositionCode(hidden), SelfAttention(hidden)
        self.classifier = nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, self.layout.count))

    def outputs(self, bags: Bags) -> Tensor:
        squares = [bag[_square(len(bag), bag.device)] for bag in self.embed(bags.tiles).split(bags.sizes.tolist())]
        alike = defaultdict(list)  # Squares of one size stack with no padding.
        for number, square in enumerate(squares):
            alike[len(square)].append(number)
        outputs = [self._transform(torch.stack([squares[each] for each in group]))[0] for group in alike.values()]
        order = torch.tensor([number for group in alike.values() for number in group], device=bags.tiles.device)
        return torch.cat(outputs)[order.argsort()]

    def tile_outputs(self, tiles: Tensor) -> Tensor:
        return self._transform(self.embed(tiles)[:, None])[0]

    def attention(self, tiles: Tensor) -> Tensor:
        """Return the class token's attention in the last layer, averaged over heads and over copies of a tile."""
        places = _square(len(tiles), tiles.device)
        by_place = self._transform(self.embed(tiles)[None, places])[1][0, :, 1:].mean(dim=0)
        weights = by_place.new_zeros(len(tiles)).index_add(0, places, by_place) / places.bincount()
        return weights / weights.sum()

    def _transform(self, squares: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.first(torch.cat([self.class_token.expand(len(squares), -1, -1), squares], dim=1), self.landmarks)
        summary, weights = self.second.first_token(torch.cat([tokens[:, :1], self.position(tokens[:, 1:])], dim=1))
        return self.classifier(summary), weights


def _square(count: int, device: torch.device) -> Tensor:
    """Return the tile at each place of the smallest square that holds them all. The first tiles repeat to fill it."""
    return torch.arange((math.isqrt(count - 1) + 1) ** 2, device=device) % count


def _by_head(tokens: Tensor) -> Tensor:
    return tokens.unflatten(2, (ATTENTION_HEADS, -1)).transpose(1, 2)

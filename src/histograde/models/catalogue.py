"""Every head, by the name under which a grader stores it."""

from collections.abc import Callable

from histograde.models.head import Head
from histograde.models.linear import MeanLinear
from histograde.models.ordinal import OrdinalAttention
from histograde.models.topk import TopK

HEADS: dict[str, Callable[..., Head]] = {"linear": MeanLinear, "topk": TopK, "ordinal": OrdinalAttention}

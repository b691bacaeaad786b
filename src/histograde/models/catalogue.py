"""Every head, by the name under which a grader stores it."""

from collections.abc import Callable
from functools import partial

from histograde.models.abmil import EmbeddingAttention, InstanceAttention
from histograde.models.additive import Additive
from histograde.models.clam import Clam
from histograde.models.dsmil import DualStream
from histograde.models.head import Head
from histograde.models.linear import MeanLinear
from histograde.models.mil import MilHead
from histograde.models.ordinal import OrdinalAttention
from histograde.models.topk import TopK
from histograde.models.transmil import TransMil
from histograde.models.vote import TileVote

MIL_HEADS: dict[str, Callable[..., MilHead]] = {
    "abmil": EmbeddingAttention,
    "abmil-instance": InstanceAttention,
    "class-attention": partial(EmbeddingAttention, per_class=True),
    "class-attention-instance": partial(InstanceAttention, per_class=True),
    "additive": Additive,
    "dsmil": DualStream,
    "transmil": TransMil,
    "clam": Clam,
    "clam-sb": partial(Clam, per_class=False),
}
HEADS: dict[str, Callable[..., Head]] = {
    "linear": MeanLinear,
    "topk": TopK,
    "ordinal": OrdinalAttention,
    "vote": TileVote,
    **MIL_HEADS,
}

"""List every head by the name under which a grader stores it. A head's module is imported only when it is built."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

OWN_PREFIX = "own-"  # starts the name of a user's own head, which only the process that registered it can build


@dataclass(frozen=True)
class HeadSpec:
    """A head's class, as "module:Class" within this package. Calling it builds the head."""

    path: str
    keywords: Mapping[str, Any] = field(default_factory=dict)
    instance_based: bool = False  # it classifies each tile on its way to a grade
    singles_out_benign: bool = False  # it treats the first grade apart, unless it is given `ordered=False`

    def __call__(self, width: int, grade_count: int, **options: Any) -> Any:
        head = resolve_name(f"histograde.models.{self.path}")(width, grade_count, **{**self.keywords, **options})
        head.instance_based = self.instance_based
        return head


MIL_HEADS = {
    "abmil": HeadSpec("abmil:EmbeddingAttention"),
    "abmil-instance": HeadSpec("abmil:InstanceAttention", instance_based=True),
    "class-attention": HeadSpec("abmil:EmbeddingAttention", {"per_class": True}),
    "class-attention-instance": HeadSpec("abmil:InstanceAttention", {"per_class": True}, instance_based=True),
    "additive": HeadSpec("additive:Additive", instance_based=True),
    "dsmil": HeadSpec("dsmil:DualStream", instance_based=True, singles_out_benign=True),
    "transmil": HeadSpec("transmil:TransMil"),
    "clam": HeadSpec("clam:Clam", singles_out_benign=True),
    "clam-sb": HeadSpec("clam:Clam", {"per_class": False}, singles_out_benign=True),
}
HEADS = {
    "linear": HeadSpec("linear:MeanLinear"),
    "topk": HeadSpec("topk:TopK"),
    "pooled": HeadSpec("pooled:PooledOrdinal"),
    "ordinal": HeadSpec("ordinal:OrdinalAttention"),
    "vote": HeadSpec("vote:TileVote"),
    **MIL_HEADS,
}

"""One record for each training method. --help, the refusals, `compare` and the tests all read it."""

from dataclasses import dataclass

from histograde.models.catalogue import MIL_HEADS


@dataclass(frozen=True)
class Method:
    """What a method needs, how it is fitted, and what it gives."""

    name: str
    # As "module:function" within `training`, so that reading the table does not import torch. For a method on bags it
    # fits one fold's head. For a tile classifier it lists the stages of one fold's training.
    fit: str = ""
    votes: bool = False  # it trains a tile classifier, whose tiles vote for the grade
    scores_tiles: bool = False  # `compare` can judge it on labelled tiles
    needs_tile_labels: bool = False
    needs_weak_labels: bool = False
    needs_teacher: bool = False
    has_epochs: bool = True
    options: tuple[str, ...] = ("bluest",)  # which it uses, of the options that only some methods do
    candidates: tuple[str, ...] = ()  # the methods that it fits and chooses among


def _tile_method(name: str, stages: str, *options: str, **needs: bool) -> Method:
    fit = f"methods.tile_stages:{stages}"
    return Method(name, fit, votes=True, scores_tiles=True, options=("rule", *options), **needs)  # type: ignore[arg-type]


METHODS = {
    method.name: method
    for method in (
        Method("auto", options=("bluest", "rule"), candidates=("linear", "topk", "ordinal", "supervised")),
        _tile_method("supervised", "supervised", needs_tile_labels=True),
        _tile_method("weak", "weak", needs_weak_labels=True),
        _tile_method("weak-finetune", "weak_then_supervised", needs_tile_labels=True, needs_weak_labels=True),
        _tile_method("weak-combined", "weak_with_supervised", needs_tile_labels=True, needs_weak_labels=True),
        _tile_method(
            "teacher-student", "supervised", "teacher", "pseudo_labels", needs_tile_labels=True, needs_teacher=True
        ),
        *(
            Method(name, "methods.heads:fit_mil_head", scores_tiles=head.instance_based, options=("bluest", "loss"))
            for name, head in MIL_HEADS.items()
        ),
        Method("ordinal", "methods.heads:fit_ordinal"),
        Method("topk", "methods.heads:fit_top_k", has_epochs=False),
        Method("linear", "methods.heads:fit_linear", has_epochs=False),
    )
}

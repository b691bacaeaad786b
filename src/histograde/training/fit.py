"""From labelled bags to a grader, with the out-of-fold scores that its thresholds will be set on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version

import numpy as np
import torch
from torch import nn

from histograde.confidence.novelty import Familiar
from histograde.confidence.policy import Scores
from histograde.evaluation.metrics import Floats
from histograde.execution.progress import progress
from histograde.features.kit import Kit
from histograde.features.store import read_features
from histograde.grader.ensemble import Ensemble
from histograde.grader.grader import Grader
from histograde.grader.settings import GraderSettings, Member
from histograde.scales.gleason import USUAL_SCORES
from histograde.scales.scale import Scale
from histograde.training.data import BagSet
from histograde.training.examples import Example, Scored
from histograde.training.folds import Indices, make_folds
from histograde.training.loop import Curve
from histograde.training.methods import Fitted, Task, cross_validate
from histograde.training.names import AUTO_METHODS
from histograde.training.selection import Candidate, weigh_candidates

_FAMILIAR_TILES = 20_000


@dataclass(frozen=True)
class Fit:
    grader: Grader  # it accepts nothing until it is given a policy
    out_of_fold: Scored  # all but the validation slides
    candidates: list[Candidate]  # the chosen one first
    curves: dict[str, list[Curve]]


def fit_grader(
    examples: Sequence[Example],
    kit: Kit,
    scale: Scale,
    *,
    method: str,
    fold_count: int,
    seed: int,
    device: str,
) -> Fit:
    truth = np.array([example.grade for example in examples])
    is_validation = np.array([example.row.split == "val" for example in examples])
    folds = make_folds([example.row.patient for example in examples], truth, is_validation, fold_count, seed)
    bags = BagSet(len(examples), lambda index: read_features(examples[index].path), device)
    task, held_out = Task(bags, truth, scale.cost_matrix, folds, seed), np.flatnonzero(~is_validation)

    fitted = {name: _trained(name, name, task) for name in (AUTO_METHODS if method == "auto" else (method,))}
    out_of_fold = {name: each.probabilities[held_out] for name, each in fitted.items()}
    candidates = weigh_candidates(out_of_fold, truth[held_out], scale)
    chosen = candidates[0]
    focus = _train_focus_check(task, scale.cancer_index)
    familiar, novelty = _learn_familiar(task)

    features = kit.settings
    tile_mpp = features.tiling.tile_um / features.encoder.recipe.input_px
    settings = GraderSettings(
        scale=scale,
        **dict(features),
        width=bags.width,
        method=method,
        members=tuple(Member(head=name, folds=fold_count) for name in chosen.methods),
        focus_folds=len(focus.heads),
        coarsest_mpp=max(tile_mpp, *(example.mpp or 0 for example in examples)),
        slides_by_grade=tuple(np.bincount(truth, minlength=len(scale.grades)).tolist()),
        usual_scores=_usual_scores(examples) if scale.scoring == "gleason" else (),
        seed=seed,
        versions={name: version(name) for name in ("histograde", "torch", "numpy", "scikit-learn")},
    )
    ensemble = Ensemble(settings)
    ensemble.standardiser = bags.standardiser
    ensemble.members = nn.ModuleList(nn.ModuleList(fitted[name].heads) for name in chosen.methods)
    ensemble.focus = nn.ModuleList(focus.heads)
    ensemble.centre, ensemble.whitening = torch.from_numpy(familiar.centre), torch.from_numpy(familiar.whitening)
    flawed = np.array([example.flawed for example in examples])
    scores = Scores(chosen.probabilities, focus.logits[held_out, 1], novelty[held_out], flawed[held_out])
    return Fit(
        grader=Grader(settings, ensemble, kit),
        out_of_fold=Scored([examples[index] for index in held_out.tolist()], scores),
        candidates=candidates,
        curves={name: each.curves for name, each in fitted.items() if each.curves},
    )


def _trained(label: str, method: str, task: Task) -> Fitted:
    with progress(f"Training {label}", len(task.folds)) as advance:
        return cross_validate(method, task, advance)


def _train_focus_check(task: Task, cancer_index: int) -> Fitted:
    """Cancer or not, from the few strongest tiles alone, so that no amount of benign tissue can outvote them."""
    is_cancer = task.truth >= cancer_index
    if is_cancer.all() or not is_cancer.any():
        return Fitted([], [], np.full((len(is_cancer), 2), np.nan))
    return _trained("the focus check", "topk", replace(task, truth=is_cancer.astype(np.intp), costs=1 - np.eye(2)))


def _learn_familiar(task: Task) -> tuple[Familiar, Floats]:
    """A model of all the training tiles, and each slide's novelty to one that has not seen its patient."""
    rng, count = np.random.default_rng(task.seed), len(task.truth)
    share = max(_FAMILIAR_TILES // count, 1)

    def tiles_of(slide: int) -> Floats:
        return task.bags.batch([slide]).tiles.cpu().numpy()

    samples = [tiles_of(slide)[rng.permutation(task.bags.sizes[slide])[:share]] for slide in range(count)]

    def fitted_to(slides: Indices) -> Familiar:
        return Familiar.fit(np.concatenate([samples[slide] for slide in slides]))

    novelty = np.full(count, np.nan)
    with progress("Learning what is familiar", len(task.folds) + 1) as advance:
        for fold in task.folds:
            familiar = fitted_to(np.concatenate([fold.learn, fold.stop]))
            novelty[fold.held_out] = [familiar.novelty(tiles_of(slide)) for slide in fold.held_out]
            advance(1)
        return fitted_to(np.arange(count)), novelty


def _usual_scores(examples: Sequence[Example]) -> tuple[str, ...]:
    seen = Counter((example.grade, example.row.patterns) for example in examples if example.row.patterns)
    commonest = {grade: "{}+{}".format(*patterns) for (grade, patterns), _ in reversed(seen.most_common())}
    return tuple(commonest.get(grade, usual) for grade, usual in enumerate(USUAL_SCORES))

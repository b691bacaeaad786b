"""Fit a grader's fast pass, and measure on held-out patients how often it differs from the full pass."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import nn

from histograde.encoders.resolve import first_pass_pin
from histograde.evaluation.metrics import Floats, Integers
from histograde.execution.errors import HistogradeError
from histograde.execution.progress import log, progress
from histograde.features.bag import Bag
from histograde.features.embedder import Embedded, Embedder
from histograde.features.store import read_bag, read_features
from histograde.features.two_passes import MIN_TILES, Positions
from histograde.grader.fast_pass import Vectors, partial_bag, suspicion_of
from histograde.grader.grader import Grader
from histograde.grader.settings import FastPassSettings, GraderSettings
from histograde.slides.stain_colour import StainColour
from histograde.training.dataset import EmbeddedSlide, Example
from histograde.training.fast_agreement import Comparison, agreement_of, describe_agreement, shortcoming
from histograde.training.fit import Fit

_MIN_SLIDES, _MAX_SLIDES = 10, 200
_FITTED_TILES = 20_000
_PENALTY = 0.3  # of the ridge regression, for each standardised feature of the first pass
_COVERAGE = 0.95  # of the tiles' errors by the margin, and of the slides' excess confidence by the headroom


@dataclass(frozen=True)
class _Slide:
    """A _Slide has bags of both passes on disk, of the same tiles."""

    whole: EmbeddedSlide
    first_pass: EmbeddedSlide
    grade: int
    fold: int


@dataclass(frozen=True)
class _StoredTiles:
    """_StoredTiles let the fast pass run again on a slide that has been embedded whole."""

    first_pass: Bag
    whole: Bag

    def embed(self, positions: Positions) -> Vectors:
        return self.whole.features[positions]

    def stain(self, positions: Positions) -> StainColour | None:
        return self.whole.stain


def add_fast_pass(fit: Fit, grader: Grader) -> Grader:
    """Return the grader with a fast pass, or with a note of why it can have none. Its thresholds must be set."""
    try:
        if why := _unsuitable(grader.settings):
            raise HistogradeError(why)
        held_out = fit.held_out.tolist()
        drawn = _drawn([fit.examples[index] for index in held_out], fit.fold_of[held_out])
        first = fit.embedder.for_first_pass(first_pass_pin(fit.embedder.setup.encoder_here()))
        slides = _with_first_pass(drawn, first)
    except HistogradeError as error:
        return _with(grader, fast_note=str(error))
    whole, by_fold = _fit_estimators(slides, grader.settings.seed)
    stored = FastPassSettings(encoder=first.settings.encoder, width=whole.in_features)
    grader = _with(grader, fast_pass=stored)
    grader.ensemble.first_pass = whole
    in_sample = None if by_fold else "its regression was fitted to those same slides"
    return _checked(grader, slides, lambda fold: _of_fold(grader, fold, by_fold.get(fold, whole)), in_sample)


def check_fast_pass_again(grader: Grader, examples: Sequence[Example], embedder: Embedder) -> Grader:
    """Return a recalibrated grader, with its fast pass's margin and agreement measured on the new lab's slides."""
    if (stored := grader.settings.fast_pass) is None:
        return grader
    if why := _unsuitable(grader.settings):
        ensemble = copy.deepcopy(grader.ensemble)
        ensemble.first_pass = None
        return _with(replace(grader, networks=ensemble), fast_pass=None, fast_note=why)
    try:
        drawn = _drawn(examples, np.zeros(len(examples), np.intp))
        slides = _with_first_pass(drawn, embedder.for_first_pass(stored.encoder))
    except HistogradeError as error:
        unchecked = stored.model_copy(update={"agreement": None, "is_within_bounds": False})
        note = f"The fast pass has not been compared with the full pass at these thresholds. {error}"
        return _with(grader, fast_pass=unchecked, fast_note=note)
    return _checked(grader, slides, lambda _: grader)


def _unsuitable(settings: GraderSettings) -> str | None:
    if settings.made_by:
        return "Its features come from another tool. Train it from slides."
    if settings.by_patient:
        return "It grades all of a patient's tiles together. Train it on slides that have their own grades."
    if settings.bluest:
        return "It picks tiles by their Blue Ratio, which takes all of them in full. Train it without that."
    return None


def _drawn(examples: Sequence[Example], folds: Integers) -> list[tuple[Example, int]]:
    """Draw some of the slides that are large enough to gain from a first pass, each with its fold."""
    pairs = zip(examples, folds.tolist(), strict=True)
    large = [(each, fold) for each, fold in pairs if len(each.slides) == 1 and each.slides[0].tiles >= MIN_TILES]
    if len(large) < _MIN_SLIDES:
        raise HistogradeError(
            f"It was given {len(large)} slides of {MIN_TILES} tiles or more. Give it {_MIN_SLIDES} or more such "
            "slides, and not their feature files."
        )
    scans = [(each, fold) for each, fold in large if each.slides[0].source.kind != "features"]
    if len(scans) < _MIN_SLIDES:
        raise HistogradeError("It was given feature files, which hold no pixels for a first pass. Give it the slides.")
    return [scans[index] for index in np.sort(np.random.default_rng(0).permutation(len(scans))[:_MAX_SLIDES])]


def _with_first_pass(drawn: Sequence[tuple[Example, int]], first: Embedder) -> list[_Slide]:
    """Run the first pass on these slides, and leave out any of which it reads other tiles than the full pass did."""
    log.info("Running the first pass of --fast on %d slides.", len(drawn))
    found = {
        outcome.source.slide_id: (outcome.path, outcome.bag.corners)
        for outcome in first.embed([each.slides[0].source for each, _ in drawn])
        if isinstance(outcome, Embedded)
    }
    slides = []
    for example, fold in drawn:
        whole = example.slides[0]
        if (own := found.get(whole.source.slide_id)) and np.array_equal(own[1], read_bag(whole.path).corners):
            slides.append(_Slide(whole, replace(whole, path=own[0]), example.grade, fold))
    if len(slides) < _MIN_SLIDES:
        raise HistogradeError("Too few of its slides could be read at the first pass's resolution. Copy them again.")
    return slides


def _fit_estimators(slides: Sequence[_Slide], seed: int) -> tuple[nn.Linear, dict[int, nn.Linear]]:
    """Fit a ridge regression from the first pass's vectors to the full ones: to all the slides, and less each fold."""
    rng, inputs, outputs = np.random.default_rng(seed), [], []
    for slide in slides:
        drawn = rng.permutation(slide.whole.tiles)[: _FITTED_TILES // len(slides)]
        inputs.append(read_features(slide.first_pass.path)[drawn])
        outputs.append(read_features(slide.whole.path)[drawn])
    folds = np.repeat([slide.fold for slide in slides], [len(each) for each in inputs])
    rough, exact = np.concatenate(inputs), np.concatenate(outputs)
    centre, spread, mean = rough.mean(axis=0), rough.std(axis=0), exact.mean(axis=0)
    spread = spread.clip(min=max(0.01 * float(spread.mean()), 1e-6))
    design = np.column_stack([(rough - centre) / spread, np.ones(len(rough), np.float32)])
    moments = {
        fold: ((own := design[folds == fold]).T @ np.hstack([own, exact[folds == fold] - mean])).astype(np.float64)
        for fold in np.unique(folds).tolist()
    }
    total, width = np.sum(list(moments.values()), axis=0), len(centre)

    def solved(products: Floats) -> nn.Linear:
        penalty = np.diag([_PENALTY * width] * width + [0])
        solution = np.linalg.solve(products[:, : width + 1] + penalty, products[:, width + 1 :])
        weight, layer = solution[:-1].T / spread, nn.utils.skip_init(nn.Linear, width, len(mean))
        bias = mean + solution[-1] - weight @ centre
        layer.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
        return cast(nn.Linear, layer)

    # With one fold, as after fine-tuning, no slide of these was used to train the heads, but all fit the regression.
    return solved(total), {fold: solved(total - own) for fold, own in moments.items() if len(moments) > 1}


def _of_fold(grader: Grader, fold: int, estimator: nn.Linear) -> Grader:
    """Return the grader with only the networks that were fitted without this fold's patients."""
    ensemble = copy.deepcopy(grader.ensemble)
    ensemble.members = nn.ModuleList(cast(nn.ModuleList, member)[fold : fold + 1] for member in ensemble.members)
    ensemble.focus, ensemble.lesion = ensemble.focus[fold : fold + 1], ensemble.lesion[fold : fold + 1]
    ensemble.first_pass = estimator
    return replace(grader, networks=ensemble)


def margin_for(exact: Floats, rough: Floats) -> float:
    """Return the margin at which the first pass would flag nearly every tile that is only just suspicious.

    It is set on the errors of the quarter of the suspicious tiles that are nearest the limit. The rest are plain
    tumour, which any margin finds, whereas a small focus shares its tiles with benign tissue.
    """
    is_near = (exact > 0) & (exact <= np.quantile(exact[exact > 0], 0.25)) if (exact > 0).any() else slice(None)
    return max(float(np.quantile((exact - rough)[is_near], _COVERAGE)), 0.0)


def _checked(
    grader: Grader,
    slides: Sequence[_Slide],
    grader_of_fold: Callable[[int], Grader],
    caution: str | None = None,
) -> Grader:
    """Set the margin and headroom on these slides, grade each by both passes, and store how far they agree."""
    assert grader.settings.fast_pass is not None
    graders, exact, rough = {fold: grader_of_fold(fold) for fold in {slide.fold for slide in slides}}, [], []
    for slide in slides:
        own = graders[slide.fold]
        exact.append(suspicion_of(own, read_features(slide.whole.path)))
        rough.append(suspicion_of(own, own.predictor.estimated_features(read_features(slide.first_pass.path))))
    margin = margin_for(np.concatenate(exact), np.concatenate(rough))
    stored = grader.settings.fast_pass.model_copy(update={"margin": round(margin, 4), "headroom": 0.0})

    def compared(slide: _Slide) -> Comparison:
        own, whole = _with(graders[slide.fold], fast_pass=stored), read_bag(slide.whole.path)
        bag, full = partial_bag(own, _StoredTiles(read_bag(slide.first_pass.path), whole)), own.call(whole)[0]
        fast = full if bag is None else own.call(bag)[0]
        return Comparison(slide.grade, full, fast, len(whole.features), (bag or whole).tiles_in_full)

    comparisons = []
    with progress("Checking the fast pass", len(slides)) as advance:
        for slide in slides:
            comparisons.append(compared(slide))
            advance(1)
    # A tile that was not seen may be among a head's strongest, so a partial bag tends to be a little too sure.
    if in_part := [index for index, each in enumerate(comparisons) if each.tiles_in_full < each.tiles]:
        excess = [comparisons[index].fast.confidence - comparisons[index].full.confidence for index in in_part]
        stored = stored.model_copy(update={"headroom": round(max(float(np.quantile(excess, _COVERAGE)), 0.0), 4)})
        for index in in_part:
            comparisons[index] = compared(slides[index])
    agreement = agreement_of(comparisons, grader.settings.scale)
    if grader.settings.thresholds.basis == "certified":
        caution = "the guarantee holds only for the full pass"
    caution = caution or shortcoming(agreement)
    stored = stored.model_copy(update={"agreement": agreement, "is_within_bounds": caution is None})
    return _with(grader, fast_pass=stored, fast_note=describe_agreement(agreement, caution))


def _with(grader: Grader, **settings: object) -> Grader:
    return replace(grader, settings=grader.settings.model_copy(update=settings))

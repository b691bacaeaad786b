"""Choose the tiles that the full encoder has to see, and estimate the vectors of the others from the first pass."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from histograde.evaluation.metrics import Flags, Floats
from histograde.execution.errors import HistogradeError
from histograde.execution.progress import log
from histograde.features.bag import Bag
from histograde.features.two_passes import FastPass, Positions, SlideTiles
from histograde.grader.grader import Call, Grader
from histograde.grader.small_foci import EVEN_ODDS
from histograde.models.scorers import STRONGEST
from histograde.slides.base import Corners

Vectors = NDArray[np.float32]

_SAMPLE_TILES, _SAMPLE_SHARE = 32, 0.02  # the random sample is the larger of these, and at most a third of the slide
_TOP_TILES, _TOP_SHARE = 6, 0.01  # the most suspicious tiles are seen, however benign they look
_MAX_SHARE = 0.8  # past this, the rest is embedded too, which gives a bag that can be cached
_NOVELTY_DRAWS, _NOVELTY_ERRORS = 12, 2.5
_LEAST_CHANCE = 1e-4
_MATCHING_WIDTH = 64
_MATCHED_AT_ONCE = 2048


def choose_pass(grader: Grader, fast: bool, thorough: bool) -> FastPass | None:
    """Return the fast pass if it is asked for. None stands for the full pass."""
    settings, stored = grader.settings, grader.settings.fast_pass
    if not fast:
        return None
    if thorough:
        raise HistogradeError("--fast and --thorough are opposites. Give one of them.")
    if stored is None:
        why = settings.fast_note or "It was trained by an earlier version. Train it again, from slides."
        raise HistogradeError(f"This grader has no fast pass. {why} Until then, drop --fast.")
    if not stored.is_within_bounds:
        log.warning("%s", settings.fast_note)
    return FastPass(stored.encoder, partial(partial_bag, grader))


def suspicion_of(grader: Grader, features: Vectors) -> Floats:
    """Return how far each tile's logit lies above the limit of the focus checks. A tile above 0 could be a focus.

    Without those checks, it is the logit that the tile is not of the mildest grade, or of its slide's commonest class.
    """
    predictor = grader.predictor
    cancer, lesion = predictor.focus_logits(tiles := predictor.standardised(features))
    if cancer is None and lesion is None:
        probabilities = predictor.tile_probabilities(tiles)
        usual = probabilities[:, 0 if grader.settings.scale.ordered else probabilities.mean(axis=0).argmax()]
        return np.log((1 - usual).clip(min=_LEAST_CHANCE) / usual.clip(min=_LEAST_CHANCE))
    limit = grader.settings.thresholds.focus or EVEN_ODDS
    return np.max([logits - at for logits, at in ((cancer, limit), (lesion, EVEN_ODDS)) if logits is not None], axis=0)


def partial_bag(grader: Grader, tiles: SlideTiles) -> Bag | None:
    """Return a bag in which every tile that matters is exact, or None if the slide needs the full pass.

    The full encoder sees a random sample, each tile that the first pass cannot rule out, each neighbour of a tile that
    proves suspicious, each grade's strongest tiles, and each tile that is measured as tumour. The sample is doubled
    until its two halves give the same grade, decision and answers as the whole.

    A sure slide that goes to review for a focus, or for its scan, needs no full pass: more tiles cannot clear it.
    """
    settings = grader.settings
    assert settings.fast_pass is not None
    slide, margin, headroom = _PartlySeen.of(grader, tiles), settings.fast_pass.margin, settings.fast_pass.headroom
    count, rough = len(slide.seen), suspicion_of(grader, slide.estimates)
    order = np.random.default_rng(0).permutation(count)
    size = max(min(_SAMPLE_TILES, count // 3), round(_SAMPLE_SHARE * count))
    wanted = rough > -margin
    wanted[np.argsort(-rough, kind="stable")[: max(_TOP_TILES, round(_TOP_SHARE * count))]] = True
    while True:
        wanted[sample := order[:size]] = True
        if wanted.mean() > _MAX_SHARE:
            return None
        slide.see(wanted)
        bag = slide.bag(sample)
        closer = suspicion_of(grader, bag.features)
        # On a slide of another look, the first pass may run low everywhere.
        shortfall = max(float(np.mean(closer[sample] - rough[sample])), 0.0)
        wanted |= (closer > 0) | (rough + shortfall > -margin)
        wanted |= _beside(bag.corners, bag.side_level0, slide.seen & (closer > 0))
        wanted[[*np.argsort(-closer, kind="stable")[:STRONGEST], *_strongest(grader, bag.features)]] = True
        if (wanted > slide.seen).any():
            continue
        call, _ = grader.call(bag)
        needed = settings.thresholds.required_confidence(np.array([call.grade]), settings.scale.cancer_index)[0]
        if not call.sure or call.confidence < needed + headroom:
            return None
        if call.measurements and call.measurements.tumour_share and not call.measurements.cores:
            return None  # a folder of tiles has no cores that say which tiles were measured
        for core in call.measurements.cores if call.measurements else ():
            wanted[list(core.tumour_tiles)] = True
        if (wanted > slide.seen).any():
            continue
        halves = sample[::2], sample[1::2]
        calls = (grader.call(slide.bag(half, left_out=other))[0] for half, other in (halves, halves[::-1]))
        if _is_clearly_familiar(grader, bag.features[sample], call) and all(
            _outcome(each) == _outcome(call) for each in calls
        ):
            return bag
        size *= 2


@dataclass(frozen=True)
class _PartlySeen:
    """A _PartlySeen slide has estimated vectors of all its tiles, and the full encoder's of those that are `seen`."""

    grader: Grader
    tiles: SlideTiles
    estimates: Vectors
    looks: Vectors  # a random projection of the estimates, in which tiles that look alike lie close together
    exact: Vectors
    seen: Flags

    @classmethod
    def of(cls, grader: Grader, tiles: SlideTiles) -> "_PartlySeen":
        estimates = grader.predictor.estimated_features(tiles.first_pass.features)
        axes = np.random.default_rng(0).standard_normal((estimates.shape[1], _MATCHING_WIDTH), np.float32)
        looks = grader.predictor.standardised(estimates).astype(np.float32, copy=False) @ axes
        return cls(grader, tiles, estimates, looks, np.zeros_like(estimates), np.zeros(len(estimates), bool))

    def see(self, wanted: Flags) -> None:
        if len(new := np.flatnonzero(wanted > self.seen)):
            self.exact[new], self.seen[new] = self.tiles.embed(new), True

    def bag(self, sample: Positions, left_out: Positions | None = None) -> Bag:
        """Return the bag in which each unseen tile has its estimate, plus the error of the seen tile most like it.

        Estimates alone would vary less than tiles do, and share the first pass's bias on this slide. The errors of the
        tiles `left_out` are not used.
        """
        donors = np.setdiff1d(np.flatnonzero(self.seen), [] if left_out is None else left_out)
        features, errors, looks = self.exact.copy(), self.exact[donors] - self.estimates[donors], self.looks[donors]
        unseen = np.flatnonzero(~self.seen)
        for own in np.split(unseen, range(_MATCHED_AT_ONCE, len(unseen), _MATCHED_AT_ONCE)):
            nearest = (np.square(looks).sum(axis=1) - 2 * self.looks[own] @ looks.T).argmin(axis=1)
            features[own] = self.estimates[own] + errors[nearest]
        return replace(
            self.tiles.first_pass,
            features=features,
            settings=self.grader.settings.features,
            blue_ratios=None,
            stain=self.tiles.stain(sample),
            in_full=self.seen.copy(),
            random_sample=sample,
        )


def _strongest(grader: Grader, features: Vectors) -> Positions:
    """Return the tiles that speak most for each grade against the first, since a head may rest on those alone."""
    probabilities = grader.predictor.tile_probabilities(grader.predictor.standardised(features))
    odds = probabilities[:, 1:] / probabilities[:, :1].clip(min=1e-300)
    return np.argsort(-odds, axis=0, kind="stable")[:STRONGEST].ravel()


def _is_clearly_familiar(grader: Grader, sample: Vectors, call: Call) -> bool:
    """Say whether the sample's novelty is within its limit by more than chance. Its random halves show its error."""
    policy, predictor, rng = grader.settings.thresholds, grader.predictor, np.random.default_rng(0)
    limits = policy.novelty, policy.novelty_not_cancer if call.grade < grader.settings.scale.cancer_index else None
    tiles = predictor.standardised(sample)
    error = np.std([predictor.familiar.novelty(rng.permutation(tiles)[::2]) for _ in range(_NOVELTY_DRAWS)])
    return all(limit is None or call.novelty + _NOVELTY_ERRORS * error <= limit for limit in limits)


def _beside(corners: Corners, side_level0: int, chosen: Flags) -> Flags:
    """Return which tiles, all of one grid, are among the `chosen` or touch one."""
    x, y = ((corners - corners.min(axis=0)) // side_level0 + 1).T
    cells = x + (width := x.max() + 2) * y
    steps = [across + width * down for across in (-1, 0, 1) for down in (-1, 0, 1)]
    return np.isin(cells, cells[chosen, None] + steps)


def _outcome(call: Call) -> tuple[object, ...]:
    return call.grade, call.gleason_score, call.sure, call.focal, call.accepted, call.answers

"""Synthetic scores of patients with several slides each, which err together."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from histograde.confidence.policy import Scores

CANCER = 2  # of four grades


class Cohort(NamedTuple):
    scores: Scores
    truth: np.ndarray
    patients: list[str]


def cohort(rng, patients, *, noise=0.4, slides=(2, 9), strangeness=0.0):
    """Nine tenths of the variance of a slide's error, and of its novelty, is its patient's. The model is too sure."""
    patient = np.repeat(np.arange(patients), rng.integers(*slides, patients))

    def shared():
        return np.sqrt(0.9) * rng.normal(size=patients)[patient] + np.sqrt(0.1) * rng.normal(size=len(patient))

    truth = rng.integers(4, size=patients)[patient]
    seen_as = truth + noise * shared()
    probabilities = softmax(-((seen_as[:, None] - np.arange(4)) ** 2) / noise**2, axis=1)
    focus = 2 * (seen_as - CANCER + 0.5) + shared()
    novelty = np.exp(0.1 * (shared() + strangeness))
    return Cohort(
        Scores(probabilities, focus, novelty, np.zeros(len(truth), bool)), truth, patient.astype(str).tolist()
    )


def population(noise=0.4):
    return cohort(np.random.default_rng(99), 20_000, noise=noise, slides=(1, 2))


def rates(policy, slides):
    verdicts, truth = policy.judge(slides.scores, CANCER), slides.truth
    accepted = verdicts.accepted
    return {
        "accepted": accepted.mean(),
        "error": (accepted & (verdicts.grades != truth)).sum() / max(accepted.sum(), 1),
        "missed": (accepted & (verdicts.grades < CANCER))[truth >= CANCER].mean(),
        "covered": ((verdicts.lowest <= truth) & (truth <= verdicts.highest)).mean(),
        "unfamiliar": verdicts.unfamiliar.mean(),
    }

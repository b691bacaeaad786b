"""From a model's probabilities to a margin, and to probabilities that mean what they say."""

import numpy as np

from histograde.evaluation.metrics import Floats, Integers

_TEMPERATURES = np.geomspace(1 / 4, 8, 101)
_FLOOR = 1e-12


def margin(probabilities: Floats) -> Floats:
    """The confidence of Lubrano et al.: the likeliest grade's probability less the next one's."""
    ordered = np.sort(probabilities, axis=-1)
    return ordered[..., -1] - ordered[..., -2]


def tempered(probabilities: Floats, temperature: float) -> Floats:
    """Softer above 1 and sharper below. The likeliest grade stays the likeliest."""
    powers = np.maximum(probabilities, _FLOOR) ** (1 / temperature)
    return powers / powers.sum(axis=-1, keepdims=True)


def log_loss(probabilities: Floats, truth: Integers) -> float:
    return float(-np.log(np.maximum(probabilities[np.arange(len(truth)), truth], _FLOOR)).mean())


def fit_temperature(probabilities: Floats, truth: Integers) -> float:
    """The temperature with the least log loss on slides that the model did not learn from.

    As in Platt's scaling, one further slide is imagined wrong, so that a small, faultless sample does not come out
    as certainty.
    """
    runner_up, doubt = np.argsort(probabilities, axis=1)[:, -2], 1 / (len(truth) + 2)

    def loss(temperature: float) -> float:
        scaled = tempered(probabilities, temperature)
        return (1 - doubt) * log_loss(scaled, truth) + doubt * log_loss(scaled, runner_up)

    return float(min(_TEMPERATURES, key=loss))

"""The learning rate's course, for networks that learn from pixels."""

import math

WARM_UP_SHARE = 0.1


def warm_then_cosine(step: int, steps: int) -> float:
    """The share of the peak rate at `step`, counted from 0. It keeps no state, so a resumed run needs none."""
    return min((step + 1) / (WARM_UP_SHARE * steps), 1) * (1 + math.cos(math.pi * step / steps)) / 2

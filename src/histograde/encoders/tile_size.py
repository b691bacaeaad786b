"""Warn when a pathology model is given tiles far from the size that it was trained on."""

from histograde.encoders.presets import find_preset
from histograde.encoders.spec import EncoderPin
from histograde.execution.progress import log

_FAR = 1.5  # as a factor


def warn_of_tile_size(pin: EncoderPin, tile_um: float) -> None:
    found = find_preset(pin.hub_id or pin.name.partition(":")[0])
    if found is None or found[1].trained_um is None:
        return
    low, high = found[1].trained_um
    if not low / _FAR <= tile_um <= high * _FAR:
        log.warning(
            "%s was trained on tiles of %s um, and these are %g um, so it sees the tissue at another magnification. "
            "For the accuracy that its makers report, give --tile-um %g.",
            *(found[0], describe_sizes(low, high), tile_um, low if tile_um < low else high),
        )


def describe_sizes(low: float, high: float) -> str:
    return f"{low:g}" if low == high else f"{low:g} to {high:g}"

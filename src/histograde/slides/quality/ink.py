"""Find pen, margin ink and other dark marks, by their colour and by their lack of the texture that cells give.

Some colours are never stain. Others, where a stroke thins out or crosses tissue, are stain's too: they count as ink
only where they join a broad core of the first kind, and only near it, so that a stroke cannot take a tumour with it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from histograde.slides.base import WHITE, Pixels
from histograde.slides.quality.morphology import Mask, closed, components_with_seeds, dilated, opened, window_px

NEAR_BLACK = 45
_CORE_UM = 50.0
_SHADOW_CORE_UM = 25.0
_REACH_UM = 500.0
_RIM_UM = 20.0
_TEXTURE_WINDOW_UM = 40.0
_MIN_TEXTURE = 2
# Stain never has these hues at this saturation or more. Saffron has the yellow ones, but is much paler.
_GREEN, _BLUE, _RED, _YELLOW = (70, 222, 0.04), (200, 234, 0.55), (346, 380, 0.72), (20, 70, 0.62)


@dataclass(frozen=True)
class HsvImage:
    """An HSV image holds a picture's hue, saturation and brightness, a byte each."""

    half_hue: Pixels  # in steps of two degrees
    saturation: Pixels
    brightness: Pixels

    @classmethod
    def of(cls, pixels: Pixels) -> "HsvImage":
        return cls(*(np.asarray(plane, np.uint8) for plane in cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV))))

    def within(self, first_hue: int, last_hue: int, saturation: float) -> Mask:
        """Select a range of hues, in degrees that may run on past 360. Eosin is near 330, and haematoxylin 270."""
        after, before = self.half_hue >= first_hue // 2, self.half_hue <= last_hue % 360 // 2
        return (after | before if last_hue >= 360 else after & before) & (self.saturation >= round(saturation * WHITE))

    def grey(self) -> Mask:
        """Select black ink, black padding, a coverslip's edge and dust."""
        return (self.brightness < NEAR_BLACK) | ((self.brightness < 200) & (self.saturation < 24))

    def never_stain(self) -> Mask:
        return self.grey() | self.within(*_GREEN) | self.within(*_BLUE) | self.within(*_RED) | self.within(*_YELLOW)


def find_texture(grey: Pixels, mpp: float) -> Mask:
    """Find detail as fine as nuclei. Pen lies on top of the coverslip, out of focus, and has none."""
    # A median leaves the edge of a stroke as it is, and a second one lets no such edge speak for its surroundings.
    detail = (cv2.absdiff(grey, cv2.medianBlur(grey, 3)) >= _MIN_TEXTURE).astype(np.uint8) * WHITE
    side = max(window_px(_TEXTURE_WINDOW_UM, mpp), 5)
    return np.asarray(cv2.blur(detail, (side, side)) > 0.2 * WHITE)


def find_ink(colours: HsvImage, stained: Mask, texture: Mask, mpp: float) -> Mask:
    """Find strokes and blots, with their fringes. `stained` is what would pass for tissue by its colour alone."""
    smooth, padding = ~texture, colours.brightness <= 2
    usual_hue, usual_brightness = _usual_colour(colours, stained)
    # Some labs' haematoxylin is as blue as a pen's fringe, and some labs' eosin as red.
    bluest, reddest = min(254, usual_hue - 30), max(342, usual_hue + 12)
    # Black pen over tissue has the colour of dense nuclei, but is far darker than the rest of the slide.
    black = ~padding & (colours.brightness < min(round(0.3 * usual_brightness), 70))
    dark = colours.brightness < round(0.55 * usual_brightness)
    dim, within, ink = colours.brightness < round(0.8 * usual_brightness), colours.within, np.zeros_like(stained)

    def add(deep: Mask, fringe: Callable[[], Mask], core_um: float = _CORE_UM) -> None:
        core = opened(deep, max(window_px(core_um, mpp), 3))
        if core.any():
            near = cv2.distanceTransform((~core).view(np.uint8), cv2.DIST_L2, 3) <= _REACH_UM / mpp
            ink[components_with_seeds(core | (fringe() & near), core)] = True

    add(black, lambda: dark)
    add(within(70, 222, 0.3), lambda: within(70, 222, 0.08) | (within(70, 254, 0.08) & smooth))
    add(within(*_BLUE), lambda: within(200, bluest, 0.25) | (within(200, 254, 0.08) & smooth))
    # Thin red pen is pale, but redder than the slide's eosin, and where it lies on glass it has no texture.
    thin_red = within(min(max(348, usual_hue + 24), 358), 380, 0.2)
    add(
        within(*_RED) | (thin_red & smooth),
        lambda: within(reddest, 380, 0.45) | thin_red | (within(342, 380, 0.06) & smooth),
    )
    add(within(*_YELLOW), lambda: within(14, 70, 0.35) | (within(14, 70, 0.06) & smooth))
    # Purple and pink pens have the very hues of the stains.
    add(within(0, 359, 0.56) & smooth, lambda: within(0, 359, 0.3) & (smooth | dark))
    # The edge of a coverslip or a bubble is a narrow grey shadow, which dulls the tissue that it crosses.
    add(dim & ~padding & colours.grey(), lambda: dim & (colours.saturation < 77), _SHADOW_CORE_UM)
    rim = window_px(2 * _RIM_UM, mpp)
    return dilated(closed(ink, rim), rim) if ink.any() else ink


def _usual_colour(colours: HsvImage, stained: Mask) -> tuple[int, float]:
    """Return the median hue and brightness of the tissue."""
    sample = stained[::3, ::3]
    if not sample.any():
        return 310, 200.0
    hues = 2 * colours.half_hue[::3, ::3][sample].astype(np.int16)
    hue = np.median(np.where(hues < 120, hues + 360, hues))
    return int(np.clip(hue, 240, 346)), float(np.median(colours.brightness[::3, ::3][sample]))

"""Draw cartoons of H&E prostate tissue: stroma, benign glands, and Gleason patterns 3, 4 and 5.

Lengths are pixels of `MPP` micrometres. Glands are drawn once and then stamped many times, which is fast, and
leaves every gland whole where two patterns meet.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

MPP = 0.8
GLANDS_PER_PATTERN = 28
LUMEN = (244, 240, 244)
SUBPIXEL_BITS = 4

Colour = tuple[int, int, int]


def noise(height: int, width: int, grain: tuple[float, float], rng: Generator) -> np.ndarray:
    """Return a smooth random field of about unit spread, whose blobs are `grain` pixels high and wide."""
    coarse = rng.standard_normal((int(height / grain[0]) + 2, int(width / grain[1]) + 2), dtype=np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def _fill(canvas: np.ndarray, outline: np.ndarray, colour: Colour) -> None:
    """Fill a polygon whose corners are complex numbers, x + iy, as all points here are."""
    corners = (outline.view(np.float64).reshape(-1, 2) * 2**SUBPIXEL_BITS).astype(np.int32)
    cv2.fillPoly(canvas, [corners], colour, cv2.LINE_AA, SUBPIXEL_BITS)


def _blob(radius: float, roughness: float, rng: Generator) -> np.ndarray:
    """Return a closed outline around 0 that just reaches `radius`."""
    turn = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    reach = 1 + roughness * sum(np.cos(k * turn + rng.uniform(0, 2 * np.pi)) / (k - 1) for k in (2, 3, 4, 5))
    return radius * reach / np.max(reach) * np.exp(1j * turn)


def _along(outline: np.ndarray, step: float) -> np.ndarray:
    """Return evenly spaced points of a closed outline."""
    closed = np.append(outline, outline[0])
    travelled = np.append(0, np.abs(np.diff(closed)).cumsum())
    return np.interp(np.linspace(0, travelled[-1], round(travelled[-1] / step), endpoint=False), travelled, closed)


def _inset(outline: np.ndarray, depth: float) -> np.ndarray:
    tangent = np.roll(outline, -1) - np.roll(outline, 1)
    return outline + 1j * depth * tangent / np.abs(tangent)


def _jitter(points: np.ndarray, spread: float, rng: Generator) -> np.ndarray:
    return points + rng.normal(0, spread, len(points)) + 1j * rng.normal(0, spread, len(points))


def _within(outline: np.ndarray, step: float, margin: float, rng: Generator) -> np.ndarray:
    """Return loosely honeycombed points, `step` apart and at least `margin` inside an outline around 0."""
    count = int(1.2 * np.abs(outline).max() / step) + 1
    rows, columns = np.mgrid[-count : count + 1, -count : count + 1]
    grid = step * (columns + rows % 2 / 2 + 0.87j * rows).ravel() * np.exp(1j * rng.uniform(0, np.pi))
    points = _jitter(grid, step / 8, rng)
    reach = np.interp(np.angle(points), np.angle(outline), np.abs(outline), period=2 * np.pi)
    return points[np.abs(points) < reach - margin]


def _nuclei(
    canvas: np.ndarray, centres: np.ndarray, axes: tuple[float, float], angles: np.ndarray, ink: Colour, rng: Generator
) -> None:
    turn = np.linspace(0, 2 * np.pi, 10, endpoint=False)
    oval = axes[0] * np.cos(turn) + 1j * axes[1] * np.sin(turn)
    outlines = centres[:, None] + np.outer(rng.uniform(0.75, 1.2, len(centres)) * np.exp(1j * angles), oval)
    for outline, shade in zip(outlines, rng.integers(-18, 26, len(centres)).tolist(), strict=True):
        _fill(canvas, outline, (ink[0] + shade, ink[1] + shade, ink[2] + shade))


def _benign(canvas: np.ndarray, middle: complex, radius: float, rng: Generator) -> np.ndarray:
    """Draw a large gland: a frilled open lumen, tall pale cells, a tidy row of nuclei, and basal cells outside it."""
    outline = _along(_blob(radius, 0.13, rng), 2.5)
    turn = np.linspace(0, 2 * np.pi, len(outline), endpoint=False)
    folds = (1 + np.cos(round(radius / 13) * turn + 1.3 * np.sin(2 * turn + rng.uniform(0, 2 * np.pi)))) / 2
    folds *= 0.8 + 0.3 * np.sin(3 * turn + rng.uniform(0, 2 * np.pi))
    rim = outline * (1 - 0.15 * folds**2)
    lumen = rim * (1 - 22 / np.abs(rim) - 0.13 * folds**2)
    _fill(canvas, middle + rim, (204, 150, 198))
    _fill(canvas, middle + _inset(rim, 9), (230, 198, 224))
    _fill(canvas, middle + lumen * 1.03, (212, 164, 204))
    _fill(canvas, middle + lumen, LUMEN)
    basal, luminal = _along(_inset(rim, 2), 11), _along(_inset(rim, 8), 7.5)
    _nuclei(canvas, middle + basal, (3, 1.1), np.angle(np.gradient(basal)), (84, 48, 126), rng)
    _nuclei(canvas, middle + luminal, (1.8, 3.1), np.angle(np.gradient(luminal)), (100, 60, 146), rng)
    if radius > 85 and rng.random() < 0.3:
        # A corpus amylaceum, laminated like an onion.
        body = _blob(radius / 6, 0.04, rng)
        for ring, scale in enumerate((1, 0.8, 0.55, 0.3)):
            _fill(canvas, middle + scale * body, (236, 170, 200) if ring % 2 else (222, 134, 178))
    return rim


def _pattern_3(canvas: np.ndarray, middle: complex, radius: float, rng: Generator) -> np.ndarray:
    """Draw a small round gland: one layer of cells around a crisp lumen."""
    outline = _blob(radius, 0.05, rng)
    _fill(canvas, middle + outline, (174, 112, 176))
    _fill(canvas, middle + _inset(outline, 5), (200, 148, 200))
    _fill(canvas, middle + outline * (1 - 14 / radius), LUMEN)
    ring = _jitter(_along(_inset(outline, 5), 8), 0.6, rng)
    _nuclei(canvas, middle + ring, (2.9, 2.4), np.angle(ring), (88, 46, 134), rng)
    return outline


def _pattern_4(canvas: np.ndarray, middle: complex, radius: float, rng: Generator) -> np.ndarray:
    """Draw a cribriform mass: cells with no stroma between them, and punched-out holes."""
    outline = _blob(radius, 0.09, rng)
    _fill(canvas, middle + outline, (186, 132, 192))
    holes, cells = _within(outline, 30, 12, rng), _within(outline, 9, 2, rng)
    _nuclei(canvas, middle + cells, (2.7, 2.2), rng.uniform(0, np.pi, len(cells)), (90, 52, 140), rng)
    for centre in holes:
        hole = _blob(rng.uniform(6, 12), 0.07, rng)[::4]
        _fill(canvas, middle + centre + 1.25 * hole, (200, 152, 204))
        _fill(canvas, middle + centre + hole, LUMEN)
    return outline


def _pattern_5(canvas: np.ndarray, middle: complex, radius: float, rng: Generator) -> np.ndarray:
    """Draw a ragged clump of large dark cells with no lumen. Overlapping clumps make a sheet."""
    outline = _blob(radius, 0.16, rng)
    _fill(canvas, middle + outline, (176, 116, 178))
    cells = _jitter(_within(outline, 11.5, 1, rng), 0.8, rng)
    _nuclei(canvas, middle + cells, (4, 3), rng.uniform(0, np.pi, len(cells)), (64, 32, 112), rng)
    return outline


@dataclass(frozen=True)
class Pattern:
    """A pattern draws a gland and returns its outline. It has a range of radii, and a gap between glands."""

    draw: Callable[[np.ndarray, complex, float, Generator], np.ndarray]
    smallest: float
    largest: float
    gap: float


PATTERNS = {
    0: Pattern(_benign, 66, 132, -16),
    3: Pattern(_pattern_3, 19, 36, -3),
    4: Pattern(_pattern_4, 52, 110, -36),
    5: Pattern(_pattern_5, 24, 52, -26),
}


@dataclass(frozen=True)
class Gland:
    radius: float
    pixels: np.ndarray
    mask: np.ndarray


@dataclass(frozen=True)
class Textures:
    """Textures are a sheet of stroma and each pattern's glands, smallest first, from which slides are assembled."""

    stroma: np.ndarray
    glands: dict[int, list[Gland]]


def draw_textures(rng: Generator) -> Textures:
    glands = {
        number: [_gland(pattern, r, rng) for r in np.linspace(pattern.smallest, pattern.largest, GLANDS_PER_PATTERN)]
        for number, pattern in PATTERNS.items()
    }
    return Textures(_stroma(768, 1536, rng), glands)


def _gland(pattern: Pattern, radius: float, rng: Generator) -> Gland:
    half = int(radius) + 3
    pixels = np.full((2 * half, 2 * half, 3), (224, 156, 194), np.uint8)
    mask = np.zeros(pixels.shape[:2], np.uint8)
    middle = complex(half, half)
    _fill(mask, middle + pattern.draw(pixels, middle, radius, rng), (255, 255, 255))
    # Grain in proportion to the stain, so that lumina stay clean.
    grain = 1 + 0.075 * noise(2 * half, 2 * half, (2, 2), rng)[..., None]
    return Gland(radius, (255 - (255 - pixels) * grain).clip(0, 255).astype(np.uint8), mask)


def _stroma(height: int, width: int, rng: Generator) -> np.ndarray:
    """Draw wavy pink fibres with spindle nuclei lying along them."""
    fibres = 0.13 * noise(height, width, (2.5, 26), rng) + 0.11 * noise(height, width, (9, 70), rng)
    density = 1 + fibres + 0.07 * noise(height, width, (70, 130), rng) + 0.05 * noise(height, width, (2, 3), rng)
    pixels = (LUMEN - density[..., None] * np.array([12, 68, 42], np.float32)).clip(0, 255).astype(np.uint8)
    count = height * width // 1100
    centres = rng.uniform(0, width, count) + 1j * rng.uniform(0, height, count)
    _nuclei(pixels, centres, (5, 1.1), rng.normal(0, 0.2, count), (128, 78, 152), rng)
    y, x = np.indices((height, width), np.float32)
    y += 30 * noise(height, width, (260, 130), rng) + 2 * noise(height, width, (40, 18), rng)
    return cv2.remap(pixels, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def draw_tissue(regions: np.ndarray, textures: Textures, rng: Generator) -> np.ndarray:
    """Draw RGB tissue for a (height, width) map of pattern numbers."""
    height, width = regions.shape
    # The margin lets a gland hang over the edge.
    margin = int(max(pattern.largest for pattern in PATTERNS.values())) + 3
    stroma = cv2.flip(textures.stroma, int(rng.integers(-1, 2)))
    top, left = rng.integers(0, stroma.shape[0] // 4), rng.integers(0, stroma.shape[1] // 2)
    stroma = stroma[top : top + height, left : left + width]
    below, beside = height - stroma.shape[0] + margin, width - stroma.shape[1] + margin
    canvas = cv2.copyMakeBorder(stroma, margin, below, margin, beside, cv2.BORDER_REFLECT)
    for x, y, gland in _pack(regions, textures, rng):
        half, flip = len(gland.mask) // 2, int(rng.integers(-1, 2))
        place = canvas[margin + y - half : margin + y + half, margin + x - half : margin + x + half]
        cv2.copyTo(cv2.flip(gland.pixels, flip), cv2.flip(gland.mask, flip), place)
    return cv2.GaussianBlur(canvas[margin:-margin, margin:-margin], (3, 3), 0.55)


def _pack(regions: np.ndarray, textures: Textures, rng: Generator) -> list[tuple[int, int, Gland]]:
    """Try random spots, and give each a gland that fits the room left there. Cancer goes first, so a focus shows."""
    height, width = regions.shape
    count = height * width // 130
    all_x, all_y = rng.integers(0, width, count), rng.integers(0, height, count)
    numbers = regions[all_y, all_x]
    placed: list[tuple[int, int, Gland]] = []
    for number in sorted(PATTERNS, reverse=True):
        pattern, glands = PATTERNS[number], textures.glands[number]
        radii = np.array([gland.radius for gland in glands])
        spots = (all_x + 1j * all_y)[numbers == number].astype(np.complex64)
        room = np.full(len(spots), np.inf, np.float32)
        if len(spots):
            for x, y, gland in placed:
                room = np.minimum(room, np.abs(spots - complex(x, y)) - gland.radius)
        while (free := room >= pattern.smallest).any():
            spots, room = spots[free], room[free]
            fitting = int(np.searchsorted(radii, room[0], side="right"))
            gland = glands[rng.integers(fitting // 2, fitting)]
            placed.append((int(spots[0].real), int(spots[0].imag), gland))
            room = np.minimum(room, np.abs(spots - spots[0]) - gland.radius - pattern.gap)
            room[0] = 0
    # Last placed is stamped first: where glands fuse, the small ones that filled the gaps go underneath.
    return placed[::-1]

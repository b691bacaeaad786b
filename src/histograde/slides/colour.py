"""Correct a slide's colours before its tiles are encoded: by its ICC profile, by stain normalisation, or by both.

A slide's stain is estimated once, from tiles all over it, and the same map is applied to each of its tiles. Normalising
tile by tile would give stroma as much haematoxylin as tumour.
"""

import io
from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageCms
from torchstain.base.normalizers import MacenkoNormalizer, ReinhardNormalizer

from histograde.execution.errors import SlideError
from histograde.slides.base import WHITE, Corners, Pixels, Slide
from histograde.slides.quality.tissue import is_stain

ColourMap = Callable[[Pixels], Pixels]

_SAMPLED_TILES, _SAMPLE_PX = 32, 224
_MIN_STAINED_PIXELS = 500
_DARKEST_GLASS = 225
_REFERENCE_GLASS = 240  # that of torchstain's reference stains
# The mean and deviation of L*, a* and b* over the stained pixels of CMU-1, OpenSlide's public H&E test slide.
_REFERENCE_LAB = np.array([[51.2, 28.2, -11.7], [20.4, 11.3, 8.4]])
_GLASS_FADE = 40  # Reinhard's map fades out over this many shades below the glass's, since it would tint the glass
_UNKNOWN_STAIN = "Its stain cannot be estimated: it has too little H&E tissue. Check that it is H&E."


def colour_map(
    slide: Slide, corners: Corners, side_level0: int, icc: bool | None, stain_norm: str | None
) -> ColourMap | None:
    """Return the correction for a slide whose tissue is in the tiles at `corners`, or None if none is asked for."""
    to_srgb = srgb_map(slide.icc_profile if icc else None)
    if stain_norm is None:
        return to_srgb if icc else None
    chosen = corners[np.unique(np.linspace(0, len(corners) - 1, _SAMPLED_TILES, dtype=int))]
    sampled = slide.read_tiles(chosen, side_level0, _SAMPLE_PX)
    tiles = [to_srgb(tile)[::2, ::2] for tile in sampled if tile is not None]
    if not tiles or np.count_nonzero(stained := is_stain(sample := np.concatenate(tiles))) < _MIN_STAINED_PIXELS:
        raise SlideError(_UNKNOWN_STAIN)
    glass = np.maximum(np.quantile(sample, 0.99, axis=(0, 1)), _DARKEST_GLASS)
    normalise = STAIN_NORMS[stain_norm](sample[stained], glass)
    return lambda pixels: normalise(to_srgb(pixels))


@lru_cache(maxsize=8)  # a scanner puts one profile in all its slides, and a transform is slow to build
def srgb_map(profile: bytes | None) -> ColourMap:
    """Return the map from a profile's colours to sRGB. Pixels that have no profile are taken to be sRGB already."""
    if profile is None:
        return lambda pixels: pixels
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except ImageCms.PyCMSError as error:
        raise SlideError("Its ICC profile is damaged, or is not of RGB. Export it again, or drop --icc.") from error
    return lambda pixels: np.asarray(transform.apply(Image.fromarray(pixels)))


def _macenko(stained: Pixels, glass: np.ndarray) -> ColourMap:
    """Map the slide's two stain vectors, and their strengths, onto torchstain's reference (Macenko et al. 2009)."""
    own, reference = MacenkoNormalizer(backend="numpy"), MacenkoNormalizer(backend="numpy")
    balanced = (stained + 1.0) * _REFERENCE_GLASS / (glass + 1) - 1
    # The estimate passes over pixels that are nearly clear in any channel, and needs some others.
    if np.count_nonzero(balanced.max(axis=1) < 0.85 * _REFERENCE_GLASS) < _MIN_STAINED_PIXELS:
        raise SlideError(_UNKNOWN_STAIN)
    own.fit(balanced, Io=_REFERENCE_GLASS)
    if own.maxCRef.min() <= 0 or np.linalg.cond(own.HERef) > 100:
        raise SlideError(_UNKNOWN_STAIN)
    mixing = reference.HERef @ np.diag(reference.maxCRef / own.maxCRef) @ np.linalg.pinv(own.HERef)
    densities = np.log((glass + 1) / np.arange(1, WHITE + 2)[:, None, None]).astype(np.float32)

    def normalise(pixels: Pixels) -> Pixels:
        light = cv2.exp(cv2.transform(cv2.LUT(pixels, densities), -mixing))
        return np.asarray(cv2.convertScaleAbs(light, alpha=_REFERENCE_GLASS), np.uint8)

    return normalise


def _reinhard(stained: Pixels, glass: np.ndarray) -> ColourMap:
    """Give the slide's tissue the reference's mean and deviation in L*a*b* (Reinhard et al. 2001)."""
    own = ReinhardNormalizer(backend="numpy")
    own.fit(stained[None])
    scale, shift = np.array([100 / WHITE, 1, 1]), np.array([0, 128, 128])  # from OpenCV's bytes to L*a*b*
    levels = np.arange(WHITE + 1)[:, None, None] * scale - shift
    mapped = (levels - own.target_means) / np.maximum(own.target_stds, 1) * _REFERENCE_LAB[1] + _REFERENCE_LAB[0]
    table = ((mapped + shift) / scale).round().clip(0, WHITE).astype(np.uint8)
    weights = ((glass[1] - np.arange(WHITE + 1)) / _GLASS_FADE).clip(0, 1).astype(np.float32)

    def normalise(pixels: Pixels) -> Pixels:
        matched = cv2.cvtColor(cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB), table), cv2.COLOR_LAB2RGB)
        weight = weights[pixels[..., 1]]  # both stains absorb green most
        return np.asarray(cv2.blendLinear(matched, pixels, weight, 1 - weight), np.uint8)

    return normalise


STAIN_NORMS: dict[str, Callable[[Pixels, np.ndarray], ColourMap]] = {"macenko": _macenko, "reinhard": _reinhard}

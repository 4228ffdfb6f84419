"""What the image alone says: where it has signal, and whether it looks like a retina at all.

A B-scan of the retina is a sharp, bright band that runs across a dark image, with the clear
vitreous above it and the fading choroid below. Nothing here needs a model or the spacing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import binary_dilation, median_filter, uniform_filter1d

from monai_ext.flags import Flag
from monai_ext.flags.scans import NO_SIGNAL, NOT_A_RETINA, UPSIDE_DOWN
from monai_ext.margins import ImagedRows, imaged_rows
from monai_ext.volume import WHITE

# Speckle is averaged away in about this many strips of each B-scan, and levels down each strip.
STRIPS, LEVELS = 48, 124
SMALLEST_SIDE = 8
# A strip has signal if its peak stands this far above the background, in grey levels and as a
# share of the scan's good strips, and if its bright band leaves some of the depth dark.
MIN_CONTRAST, MIN_RELATIVE_CONTRAST = 8, 0.15
MAX_EXTENT = 0.9
MIN_SIGNAL_SHARE = 0.2
# In a retina, distant strips resemble each other, the band runs on without jumps, and it has a
# steep edge. Shares of the depth and of the peak.
MIN_RESEMBLANCE, MAX_JUMP, MIN_EDGE = 0.25, 0.035, 0.2
MAX_TYPICAL_EXTENT = 0.75
# The glow is compared over these levels beyond the band, cut low enough to hold the inner retina.
GLOW_EDGE, GLOW_LEVELS = 0.4, np.arange(2, 8)
MAX_GLOW_ABOVE = 0.02
# In a label map, fewer than this share of the pixels differ from the one above.
MIN_GRAIN = 0.25


@dataclass(frozen=True)
class Appearance:
    """What a scan's image shows.

    Attributes:
        signal: ``(W, D)`` bool, the columns that have signal.
        fault: What is wrong with the scan as a whole.
        imaged: ``(W, D)`` rows between the margins.
    """

    signal: np.ndarray
    fault: Flag | None
    imaged: ImagedRows

    def __iter__(self) -> Iterator[Any]:
        return iter((self.signal, self.fault))


def judge_appearance(image: np.ndarray) -> Appearance:
    """Judge a uint8 volume ``(H, W, D)``."""
    height, width, depth = image.shape
    imaged = ImagedRows(*np.stack([imaged_rows(image[..., index]) for index in range(depth)], -1))
    if min(height, width) < SMALLEST_SIDE:
        return Appearance(np.zeros((width, depth), dtype=bool), NOT_A_RETINA, imaged)
    strip_width = max(1, round(width / STRIPS))
    profiles = _strip_profiles(image, max(1, round(height / LEVELS)), strip_width)
    peaks = profiles.max(axis=2)
    profiles /= np.maximum(peaks, 1e-3)[..., None]

    bright = peaks > max(MIN_CONTRAST, MIN_RELATIVE_CONTRAST * np.percentile(peaks, 75))
    top, bottom = _band(profiles)
    signal = median_filter(bright & (bottom - top < MAX_EXTENT * profiles.shape[2]), (1, 3))
    signal &= signal.mean(axis=1, keepdims=True) >= MIN_SIGNAL_SHARE

    fault: Flag | None = None
    if bright.mean() < MIN_SIGNAL_SHARE:
        fault = NO_SIGNAL
    elif signal.mean() < MIN_SIGNAL_SHARE or not _is_layered(profiles, bright):
        fault = NOT_A_RETINA
    elif _glow_above(profiles[signal]) > MAX_GLOW_ABOVE:
        fault = UPSIDE_DOWN

    strips = (np.arange(width) // strip_width).clip(max=signal.shape[1] - 1)
    return Appearance(signal.T[strips] & (np.ptp(image[::3], axis=0) > 0), fault, imaged)


def is_bscan(picture: np.ndarray) -> bool:
    """Whether a uint8 picture ``(H, W)`` shows a retina, and is no drawing of its layers."""
    fault = judge_appearance(picture[..., None]).fault
    return fault in (None, "upside_down") and bool(np.mean(picture[1:] != picture[:-1]) > MIN_GRAIN)


def _strip_profiles(image: np.ndarray, tall: int, wide: int) -> np.ndarray:
    """Brightness above the background, ``(D, strips, levels)``, with white margins left out."""
    height, width, depth = image.shape
    levels, strips = height // tall, width // wide
    bscans = image.transpose(2, 0, 1)[:, : levels * tall, : strips * wide]
    weights = np.full(wide, 1 / (tall * wide), dtype=np.float32)
    means = np.empty((depth, levels, strips), dtype=np.float32)
    for mean, bscan in zip(means, bscans, strict=True):
        sums = bscan.reshape(levels, tall, strips, wide).sum(axis=1, dtype=np.uint16)
        mean[:] = (sums.reshape(-1, wide).astype(np.float32) @ weights).reshape(levels, strips)

    white = means >= WHITE
    margins = np.logical_and.accumulate(white, axis=1)
    margins |= np.logical_and.accumulate(white[:, ::-1], axis=1)[:, ::-1]
    means -= np.percentile(means[:, ::2, ::2], 10, axis=(1, 2), keepdims=True)
    means[binary_dilation(margins, np.ones((1, 3, 3))) | (means < 0)] = 0
    return uniform_filter1d(np.ascontiguousarray(means.transpose(0, 2, 1)), 3)


def _band(profiles: np.ndarray, share: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
    """The first and last level at which each profile passes a share of its peak."""
    bright = profiles > share
    return bright.argmax(axis=-1), profiles.shape[-1] - 1 - bright[..., ::-1].argmax(axis=-1)


def _is_layered(profiles: np.ndarray, signal: np.ndarray) -> bool:
    _, strips, levels = profiles.shape
    level = np.arange(levels, dtype=np.int16)
    weights = np.maximum(profiles - 0.4, 1e-9)
    centres = np.rint(weights @ level / weights.sum(axis=2)).astype(np.int16)
    aligned = np.take_along_axis(profiles, (level + centres[..., None]) % levels, axis=2)
    aligned -= aligned.mean(axis=2, keepdims=True)
    aligned /= np.linalg.norm(aligned, axis=2, keepdims=True) + 1e-6

    lag = strips // 4
    correlations = np.einsum("dsl,dsl->ds", aligned[:, lag:], aligned[:, :-lag])
    resemblance = correlations[signal[:, lag:] & signal[:, :-lag]]
    jumps = np.abs(np.diff(centres))[signal[:, 1:]] / levels
    top, bottom = _band(profiles[signal])
    edges = (profiles[..., 2:] - profiles[..., :-2]).max(axis=2)[signal]
    extent = np.median(bottom - top) / levels
    return bool(
        resemblance.size
        and extent < MAX_TYPICAL_EXTENT
        and np.median(resemblance) > max(MIN_RESEMBLANCE, extent**2)  # Broad bands match by chance.
        and np.median(jumps) < MAX_JUMP
        and np.median(edges) > MIN_EDGE
    )


def _glow_above(profiles: np.ndarray) -> float:
    """How much brighter profiles ``(N, levels)`` are just above their band than just below it."""
    top, bottom = _band(profiles, GLOW_EDGE)
    above, below = top[:, None] - GLOW_LEVELS, bottom[:, None] + GLOW_LEVELS
    strip, offset = np.nonzero((above >= 0) & (below < profiles.shape[1]))
    excess = profiles[strip, above[strip, offset]] - profiles[strip, below[strip, offset]]
    return float(np.median(excess)) if excess.size else 0.0

"""The blank margins that registration and export leave around a B-scan.

Padding is whole rows or columns of one grey level. Inside it, registration leaves white wedges,
which dimming turns grey. The picture between them is convex, so every margin, at the sides too,
is reached by going straight down from the top edge or straight up from the bottom edge.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

# Mean departures from one grey level: of a blank line, and of one that JPEG has made ring.
BLANK_NOISE, RINGING_NOISE = 1.5, 8.0
JPEG_BLOCK = 8
# A margin is at least this many grey levels above the background.
MIN_CONTRAST = 24
# Shares of that contrast by which its pixels depart from its level: as a rule, and near its edge.
FLAT_SHARE, RINGING_SHARE = 0.05, 0.22
# A margin has this share of flat pixels, and this step to the picture as a share of its contrast.
# Saturated retina has neither: it is speckled, and it fades.
MIN_FLATNESS, MIN_STEP = 0.75, 0.3
MIN_LENGTH = 12
FRINGE = 2
MAX_PADDINGS = 3  # One may lie inside another.
# Below this share of neighbours that differ, the image is a drawing, where flat is not blank.
MIN_SPECKLE = 0.02


class ImagedRows(NamedTuple):
    """In each column, rows from `first` up to but not including `stop` lie between the margins."""

    first: np.ndarray
    stop: np.ndarray

    def of(self, bscan: int) -> ImagedRows:
        """Those of one of a volume's B-scans."""
        return ImagedRows(self.first[:, bscan].copy(), self.stop[:, bscan].copy())


def remove_margins(bscan: np.ndarray, imaged: ImagedRows | None = None) -> np.ndarray:
    """Black out the margins of a uint8 B-scan ``(H, W)``. One that has none is not copied.

    Args:
        imaged: Its `imaged_rows`, if they are known already.
    """
    first, stop = imaged or imaged_rows(bscan)
    above, below = int(first.max()), int(stop.min())
    if above == 0 and below == len(bscan):
        return bscan
    cleared = bscan.copy()
    rows = np.arange(len(bscan), dtype=np.int32)[:, None]
    cleared[:above] *= rows[:above] >= first
    cleared[below:] *= rows[below:] < stop
    return cleared


def imaged_rows_of(image: np.ndarray) -> ImagedRows:
    """The rows between the margins of a volume ``(H, W, D)``, each ``(W, D)``."""
    return ImagedRows(*np.stack([imaged_rows(bscan) for bscan in image.transpose(2, 0, 1)], -1))


def imaged_rows(bscan: np.ndarray) -> ImagedRows:
    """Where a uint8 B-scan ``(H, W)`` holds a picture; in a blank column, ``first >= stop``."""
    height, width = bscan.shape
    depths = np.zeros((2, width), dtype=np.int32)
    if min(height, width) > MIN_LENGTH:
        sample = bscan[::8, :-1:8]
        if np.count_nonzero(sample != bscan[::8, 1::8]) > MIN_SPECKLE * sample.size:
            depths = _margin_depths(bscan)
    return ImagedRows(depths[0], height - depths[1])


def _margin_depths(bscan: np.ndarray) -> np.ndarray:
    """How far margins reach from the top and from the bottom, ``(2, W)``."""
    height, width = bscan.shape
    background = _background(bscan)
    (top, bottom, left, right), blank = _padding(bscan, background)
    depths = np.zeros((2, width), dtype=np.int32)
    inner = bscan[top : height - bottom, left : width - right]
    if min(inner.shape) > MIN_LENGTH:
        for depth, padding, view in zip(depths, (top, bottom), (inner, inner[::-1]), strict=True):
            wedge = _wedge_depths(view, background)
            depth[left : width - right] = np.where(wedge > 0, wedge + padding + FRINGE, 0)
        depths = ndimage.maximum_filter1d(depths, 2 * FRINGE + 1)
    depths = np.maximum(depths, blank[:2, None]).clip(max=height)
    depths[0, : blank[2]] = depths[0, width - blank[3] :] = height
    return depths


def _background(bscan: np.ndarray) -> int:
    """A dark grey level of the picture, from pixels that are not in a flat patch."""
    sample = bscan[:-1:8, ::8]
    speckled = sample[np.abs(sample.astype(np.int16) - bscan[1::8, ::8]) > 1]
    return int(np.searchsorted(np.bincount(speckled).cumsum(), 0.2 * speckled.size))


def _padding(bscan: np.ndarray, background: int) -> tuple[np.ndarray, np.ndarray]:
    """Lines at the top, bottom, left and right: those to look behind, and those to black out.

    Dark lines that are only nearly flat may be vitreous, so they are looked behind but kept.
    """
    height, width = bscan.shape
    skipped, blank = np.zeros((2, 4), dtype=np.int32)
    for _ in range(MAX_PADDINGS):
        before = skipped.sum()
        for side in range(4):
            top, bottom, left, right = skipped
            inner = bscan[top : height - bottom, left : width - right]
            if min(inner.shape) <= MIN_LENGTH:
                break
            lines = (inner, inner[::-1], inner.T, inner.T[::-1])[side]
            edge = lines[0].astype(np.int64)
            level = round(int(edge.sum()) / len(edge))
            bright = level >= background + MIN_CONTRAST
            unevenness = int(np.abs(edge - level).sum()) / len(edge)
            if unevenness > (BLANK_NOISE if bright or skipped[side] else RINGING_NOISE):
                continue
            lines = lines if unevenness <= BLANK_NOISE else lines[:JPEG_BLOCK]
            count = max(_count_padding(lines, level), 1)
            if bright:
                blank[side] = skipped[side] + count + FRINGE
            elif blank[side] == skipped[side]:
                blank[side] += _leading((lines[:count] == level).all(axis=1))
            skipped[side] += count
        if skipped.sum() == before:
            break
    return skipped, blank


def _count_padding(lines: np.ndarray, level: int) -> int:
    """How many of the first `lines` are blank at this grey level, or ring just behind those."""
    for reach in (8 * JPEG_BLOCK, len(lines)):  # Most padding is thin.
        noise = np.abs(lines[:reach, ::8].astype(np.int16) - level).mean(axis=1)
        blank = int(_leading(noise <= BLANK_NOISE))
        if blank + JPEG_BLOCK <= reach:
            break
    return blank + int(_leading(noise[blank : blank + JPEG_BLOCK] <= RINGING_NOISE))


def _wedge_depths(picture: np.ndarray, background: int) -> np.ndarray:
    """How far a flat, bright margin reaches down each column from row 0."""
    height, width = picture.shape
    depths = np.zeros(width, dtype=np.int32)
    level = _margin_level(picture, background)
    if level is None:
        return depths
    contrast = level - background
    ringing = int(RINGING_SHARE * contrast)
    columns = np.flatnonzero(np.abs(picture[0].astype(np.int16) - level) <= ringing)
    for reach in (height // 8, height // 3, height):  # Most margins are shallow.
        strip = picture[:reach, columns]
        departure = np.maximum(strip, level) - np.minimum(strip, level)
        near = _leading(departure <= ringing)
        if (near < reach - 1).all():
            break
    flat = departure <= int(FLAT_SHARE * contrast)
    core = _leading(flat)
    flat_count = (flat & (np.arange(reach)[:, None] < near)).sum(axis=0)
    # Past its core, a margin goes on where it only rings, but not into bright retina.
    reached = np.where(2 * (flat_count - core) >= near - core, near, core)
    step = departure[np.minimum(near + 1, reach - 1), np.arange(len(columns))]
    sharp = (step > MIN_STEP * contrast) | (near == height)

    starts = np.flatnonzero(np.diff(columns, prepend=-MIN_LENGTH) > FRINGE + 1)
    lengths = np.diff(starts, append=len(columns))
    flats, pixels, sharps = np.add.reduceat([flat_count, near - 1, sharp], starts, axis=1)
    is_margin = (flats >= MIN_FLATNESS * np.maximum(pixels, lengths)) & (3 * sharps >= lengths)
    is_margin &= (lengths >= MIN_LENGTH) | (np.maximum.reduceat(near, starts) >= 2 * MIN_LENGTH)
    depths[columns] = reached * np.repeat(is_margin, lengths)
    return depths


def _margin_level(picture: np.ndarray, background: int) -> int | None:
    """The grey level of the flat, bright stretches of row 0, and of the sides next to it."""
    left, right = picture[: 2 * MIN_LENGTH, [0, -1]].T
    edge = np.concatenate([left[::-1], picture[0], right])
    if edge.max() < background + MIN_CONTRAST:
        return None
    windows = np.ascontiguousarray(sliding_window_view(edge, MIN_LENGTH).T)
    contrast = windows.min(axis=0).astype(np.int16) - background
    flat = (contrast >= MIN_CONTRAST) & (np.ptp(windows, axis=0) <= 2 * FLAT_SHARE * contrast)
    return int(np.bincount(windows[:, flat].ravel()).argmax()) if flat.any() else None


def _leading(truths: np.ndarray) -> np.ndarray:
    """How many values along the first axis are true before the first that is not."""
    return np.concatenate([truths, np.zeros((1, *truths.shape[1:]), dtype=bool)]).argmin(axis=0)

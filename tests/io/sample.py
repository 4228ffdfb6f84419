"""The small retina that the tests write in every format, and where its B-scans lie."""

import numpy as np

SPACING_UM = (4.0, 12.0, 120.0)
AXIAL_MM, LATERAL_MM, BSCAN_MM = (step / 1000 for step in SPACING_UM)


def retina(shape=(48, 64, 5), seed=0):
    """A tilted, speckled band ``(H, W, D)`` that no flip or transposition leaves as it is."""
    height, width, depth = shape
    row, column, bscan = np.ogrid[:height, :width, :depth]
    below = row / height - 0.3 - 0.08 * column / width - 0.04 * bscan / depth
    clean = 25 + 110 * ((below > 0) & (below < 0.3)) + 90 * ((below > 0.22) & (below < 0.3))
    return (clean + np.random.default_rng(seed).integers(-20, 21, shape)).astype(np.uint8)


def bscans_of(image):
    return np.ascontiguousarray(np.moveaxis(image, 2, 0))


def raster_lines(depth, width=64):
    """Start and end (x, y) in mm of each B-scan, from inferior to superior as in Spectralis."""
    return [(1, 6 - n * BSCAN_MM, 1 + width * LATERAL_MM, 6 - n * BSCAN_MM) for n in range(depth)]


def star_lines(depth):
    angles = np.arange(depth) * np.pi / depth
    return [(4 - np.cos(a), 4 - np.sin(a), 4 + np.cos(a), 4 + np.sin(a)) for a in angles]


def device_rows(shape):
    """The top and bottom ``(W, D)`` of `retina`'s band. The ILM lacks its first three A-scans."""
    height, width, depth = shape
    column, bscan = np.ogrid[:width, :depth]
    ilm = np.rint(height * (0.3 + 0.08 * column / width + 0.04 * bscan / depth))
    return {"ILM": np.where(column < 3, np.nan, ilm), "BM": ilm + round(0.3 * height)}


FUNDUS = np.random.default_rng(0).integers(40, 200, (24, 32), dtype=np.uint8)

"""Tell a raster of the optic disc from one of the macula, where the file does not say."""

import numpy as np

from monai_ext.volume import Segmentation

# The nerve fibres' share of the retina's thickness, in the middle of the scan. They avoid the fovea
# (about 0.1, and less than further out) and converge on the disc (about 0.3, and more).
MIN_FIBRE_SHARE, MIN_MIDDLE_TO_RIM = 0.2, 0.8


def shows_optic_disc(segmentation: Segmentation, valid: np.ndarray) -> bool:
    """Whether the `valid` columns ``(W, D)`` of a raster have the disc's nerve fibre layer."""
    names, rows = list(segmentation.scheme.boundaries), segmentation.rows
    if rows is None or "RNFL/GCL" not in names:
        return False
    shares = (rows[names.index("RNFL/GCL")] - rows[0]) / (rows[-1] - rows[0]).clip(min=1)
    width, depth = valid.shape
    middle = np.zeros_like(valid)
    middle[width // 4 : width - width // 4, depth // 4 : depth - depth // 4] = True
    inner, outer = shares[valid & middle], shares[valid & ~middle]
    if not (inner.size and outer.size):
        return False
    return bool(np.median(inner) > max(MIN_FIBRE_SHARE, MIN_MIDDLE_TO_RIM * np.median(outer)))

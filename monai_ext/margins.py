"""The blank margins that registration and export leave around a B-scan."""

import numpy as np

from monai_ext.volume import WHITE


def remove_margins(bscan: np.ndarray) -> np.ndarray:
    """Black out the white margins that registration leaves above and below a B-scan ``(H, W)``."""
    if max(bscan[0].max(), bscan[-1].max()) < WHITE:
        return bscan
    cleared = bscan.copy()
    for from_edge in (cleared, cleared[::-1]):
        white = from_edge >= WHITE
        depth = np.append(white.any(axis=1), False).argmin()
        from_edge[:depth] *= ~np.logical_and.accumulate(white[:depth], axis=0)
    return cleared

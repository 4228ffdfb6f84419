"""The one rule that parts drusen from pigment epithelial detachments (PED)."""

import numpy as np
from scipy import ndimage

# The RPE is elevated from the first distance to BM on, and from the second beyond doubt.
SMALLEST_LIFT_UM, PLAIN_LIFT_UM = 10.0, 20.0
# An elevation is a PED if, in some B-scan, the RPE stands this far off BM over this width.
PED_LIFT_UM, PED_WIDTH_UM = 40.0, 350.0
# The thinnest and the thickest that a lifted RPE is.
RPE_THICKNESS_UM = (12.0, 32.0)
ALONG_BSCAN = np.ones((1, 3), dtype=bool)


def ped_columns(lift_um: np.ndarray, lateral_um: float) -> np.ndarray:
    """The columns in which an elevation of the RPE is a PED. In the others it is a druse.

    Args:
        lift_um: ``(D, W)``, the distance from the RPE's outer surface to BM, and 0 where it is
            not elevated. An elevation runs on through neighbouring B-scans.
    """
    lifted = lift_um >= PED_LIFT_UM
    width = max(round(PED_WIDTH_UM / lateral_um), 1)
    wide = ndimage.minimum_filter1d(lifted, width, axis=1, mode="constant")
    elevations, _ = ndimage.label(lifted)
    detached = np.isin(elevations, elevations[wide])
    return ndimage.binary_propagation(detached, ALONG_BSCAN, mask=lift_um > 0)

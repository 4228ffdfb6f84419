"""What a lesion's outline says about the boundaries around it.

Few real scans of wet AMD have graded layers, but BM runs along the floor of every PED, and the
photoreceptors lie over every pool of subretinal fluid.
"""

from collections.abc import Mapping

import numpy as np
from scipy.ndimage import minimum_filter1d

from monai_ext.schemes import LabelScheme

# An outline may overstep its region by this much.
SLACK_UM = 6.0
# At a lesion's thin rim, its outline has left the boundary under it.
SMALLEST_HEIGHT_UM = 30.0
RIM_COLUMNS = 1
# The boundary that runs along a label's roof or floor, and from how far above to how far below.
ROOFS = {
    "SRF": ("IS/OS", -60.0, -8.0),
    "SHRM": ("IS/OS", -40.0, 12.0),
    "elevation": ("IS/OS", -60.0, 12.0),
    "RPE elevation": ("IB-RPE", -28.0, 6.0),
    "drusen": ("IB-RPE", -28.0, 6.0),
    "PED": ("IB-RPE", -40.0, -8.0),
}
FLOORS = {
    "SHRM": ("IB-RPE", -6.0, 16.0),
    **dict.fromkeys(("elevation", "RPE elevation", "drusen", "PED"), ("BM", -8.0, 8.0)),
}


def boundary_limits(
    marks: Mapping[str, np.ndarray], scheme: LabelScheme, axial_um: float
) -> np.ndarray:
    """The shallowest and the deepest row ``(2, S, W)`` that each boundary may have, or NaN.

    Args:
        marks: At least one B-scan mask ``(H, W)``, by class or coarse label.
    """
    names, anything = list(scheme.boundaries), np.any(list(marks.values()), axis=0)
    height, width = anything.shape
    shallowest, deepest = limits = np.full((2, len(names), width), np.nan, dtype=np.float32)

    def hold(name: str, edge: np.ndarray, above_um: float, below_um: float) -> None:
        if name in names:
            index = names.index(name)
            shallowest[index] = np.fmax(shallowest[index], edge + above_um / axial_um)
            deepest[index] = np.fmin(deepest[index], edge + below_um / axial_um)

    intraretinal = marks.get("IRF", False)
    uppermost = (anything & ~np.asarray(intraretinal)).argmax(axis=0) - 0.5
    for label, mask in marks.items():
        regions = [name for kind in scheme.classes_in(label) for name in scheme.lesions[kind]]
        if not regions:
            continue
        present = np.where(mask.any(axis=0), 0, np.nan)
        roof = present + mask.argmax(axis=0) - 0.5
        floor = present + height - 0.5 - mask[::-1].argmax(axis=0)
        hold(min(regions, key=names.index), roof, np.nan, SLACK_UM)
        hold(max(regions, key=names.index), floor, -SLACK_UM, np.nan)
        tall = mask.sum(axis=0) * axial_um >= SMALLEST_HEIGHT_UM
        body = minimum_filter1d(tall, 2 * RIM_COLUMNS + 1)
        if label in ROOFS:
            name, *reach = ROOFS[label]
            # The photoreceptors cover only the uppermost of the lesions under them.
            touches = body & ~mask[0] & ((name != "IS/OS") | (roof <= uppermost))
            hold(name, np.where(touches, roof, np.nan), *reach)
        if label in FLOORS:
            name, *reach = FLOORS[label]
            hold(name, np.where(body & ~mask[-1], floor, np.nan), *reach)

    np.fmax.accumulate(shallowest, out=shallowest)
    np.fmin.accumulate(deepest[::-1], out=deepest[::-1])
    limits[:, shallowest > deepest - 1] = np.nan
    return limits

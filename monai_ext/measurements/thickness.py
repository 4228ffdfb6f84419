"""Thickness maps of the retina and its layers."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

# Devices disagree on where the retina ends, so both are given by name.
RETINA = "ILM to BM"
RETINA_ABOVE_RPE = "ILM to IB-RPE"


def thickness_maps_um(
    names: Sequence[str], rows: np.ndarray, axial_um: float, valid: np.ndarray
) -> dict[str, np.ndarray]:
    """Axial distances between boundaries ``(S, W, D)``: the whole retina, then each layer.

    Returns:
        ``(W, D)`` float32 maps named ``"<upper> to <lower>"``, NaN where `valid` is false.
    """
    row = dict(zip(names, rows, strict=True))
    scale_um = np.where(valid, axial_um, np.nan).astype(np.float32)
    return {
        f"{top} to {bottom}": (row[bottom] - row[top]) * scale_um
        for top, bottom in [("ILM", "BM"), ("ILM", "IB-RPE"), *pairwise(names)]
        if top in row and bottom in row
    }

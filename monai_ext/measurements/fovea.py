"""Finding the centre of the fovea."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from monai_ext.measurements.en_face import EnFace


class Fovea(NamedTuple):
    """The fovea's zero-based fractional A-scan and B-scan, and who placed it."""

    ascan: float
    bscan: float
    origin: Literal["found", "user"] = "user"


def _blur(values: np.ndarray, valid: np.ndarray, grid: EnFace, sigma_um: float) -> np.ndarray:
    across, along = (
        np.exp(-0.5 * ((a.centres_um[:, None] - a.centres_um) / sigma_um) ** 2) for a in grid
    )
    return (across @ (values * valid) @ along) / (across @ valid @ along + 1e-6)


def find_fovea(
    names: Sequence[str], rows: np.ndarray, valid: np.ndarray, grid: EnFace
) -> Fovea | None:
    """The place where the inner layers are thinnest relative to their surroundings."""
    inner = rows[names.index("IPL/INL") if "IPL/INL" in names else -1] - rows[0]
    depth = (_blur(inner, valid, grid, 900) - _blur(inner, valid, grid, 150)) * valid
    ascan, bscan = np.unravel_index(depth.argmax(), depth.shape)
    return Fovea(float(ascan), float(bscan), "found")

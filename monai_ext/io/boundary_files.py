"""Graded boundaries from ``.npz`` files, HCMS delineations and painted layer maps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.io import loadmat

from monai_ext.errors import InputError
from monai_ext.io.guards import naming_failures
from monai_ext.io.label_maps import read_label_map
from monai_ext.layer_maps import boundaries_from_layer_map
from monai_ext.schemes import HCMS_BOUNDARIES, LabelScheme
from monai_ext.volume import Scan

# HCMS files have columns for eleven surfaces, of which these nine are used.
HCMS_COLUMN_COUNT = 11
HCMS_COLUMNS = [0, 1, 3, 4, 5, 6, 7, 8, 9]


def boundary_names(path: Path, names: Sequence[str]) -> Sequence[str]:
    """The boundaries in a file: `names` for a layer map, whereas other formats name their own."""
    if path.suffix.lower() == ".npz":
        with naming_failures(path), np.load(path) as stored:
            return stored["names"].tolist()
    return HCMS_BOUNDARIES if path.suffix.lower() == ".mat" else names


def read_boundaries(path: Path, scan: Scan, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Read ``(W, D)`` rows by boundary name, NaN where ungraded; see `boundary_names`."""
    kind, names = path.suffix.lower(), boundary_names(path, names)
    layers = None if kind in (".npz", ".mat") else read_label_map(path, scan.geometry)
    height, width, depth = scan.image.shape
    with naming_failures(path):
        if layers is not None:
            if len(layers) != height or layers.max() >= len(names):
                raise InputError(
                    f"a layer map needs the scan's {height} rows and labels up to {len(names) - 1}"
                    f" for its {len(names)} boundaries, not {len(layers)} and {layers.max()}"
                )
            rows = boundaries_from_layer_map(layers, len(names))
        else:
            rows = _read_npz(path) if kind == ".npz" else _read_hcms(path, width)
        LabelScheme(names)
        if rows.shape != (len(names), width, depth):
            raise InputError(
                f"has {rows.shape} boundaries, A-scans and B-scans where its names and its scan "
                f"need {(len(names), width, depth)}"
            )
        if (np.abs(rows - height / 2) > height).any():
            raise InputError(f"has rows far outside the scan's {height}; give them in pixels")
    return dict(zip(names, rows.astype(np.float32), strict=True))


def _read_npz(path: Path) -> np.ndarray:
    with np.load(path) as stored:
        return np.where(stored.get("valid", True), stored["rows"], np.nan).swapaxes(1, 2)


def _read_hcms(path: Path, width: int) -> np.ndarray:
    """Follow Johns Hopkins' own scripts, but leave ungraded what lies beyond the end points."""
    variables = loadmat(path, variable_names=["bd_pts", "control_pts"])
    if "bd_pts" in variables:
        one_based = variables["bd_pts"].transpose(2, 0, 1)
        if len(one_based) == HCMS_COLUMN_COUNT:
            one_based = one_based[HCMS_COLUMNS]
        return np.where(one_based > 0, one_based - 1.0, np.nan)
    cells = variables["control_pts"][:, HCMS_COLUMNS]
    rows = np.full((cells.shape[1], width, len(cells)), np.nan)
    for (bscan, surface), points in np.ndenumerate(cells):
        if len(points) > 1:
            rows[surface, :, bscan] = _through_points(points - 1.0, width)
    # Splines can cross, and the upper one then holds.
    return np.where(np.isnan(rows), np.nan, np.fmax.accumulate(rows))


def _through_points(points: np.ndarray, width: int) -> np.ndarray:
    """The natural spline that graders saw, whose parameter is the index of the (x, y) points."""
    columns, first = np.unique(points[:, 0], return_index=True)
    indices = np.arange(len(columns))
    spline = CubicSpline(indices, points[first, 1], bc_type="natural")
    return spline(np.interp(np.arange(width), columns, indices, left=np.nan, right=np.nan))

"""From boundaries to label maps, and from a painted layer map back to boundaries.

As in `topology`, a pixel lies below a boundary when its centre is at or below it.
"""

import numpy as np

from monai_ext.schemes import LESION_UNIONS, LabelScheme

# What it costs to take an unlabelled pixel into the retina, against 4 for overruling a label. So
# holes that were cut for lesions are bridged, whereas distant specks are dropped.
HOLE_COST, RELABEL_COST = 1, 4


def layer_map(rows: np.ndarray, height: int) -> np.ndarray:
    """Rasterise ordered boundaries ``(S, W, D)`` as ``(H, W, D)`` uint8, 0 outside the retina."""
    count, width, depth = rows.shape
    labels = np.zeros((depth, height, width), dtype=np.int8)
    first_rows = np.ceil(rows.transpose(2, 0, 1), order="C").clip(0, height).astype(np.intp)
    # Each boundary marks its first row with a step, and the steps are summed down the columns.
    steps = np.repeat(np.array([*[1] * (count - 1), 1 - count], dtype=np.int8), width)
    for bscan, firsts in zip(labels, first_rows, strict=True):
        inside, at = (firsts < height).ravel(), (firsts * width + np.arange(width)).ravel()
        np.add.at(bscan.ravel(), at[inside], steps[inside])
    for row in range(first_rows.min() + 1, min(first_rows.max() + 1, height)):
        labels[:, row] += labels[:, row - 1]
    return labels.view(np.uint8).transpose(1, 2, 0)


def voxels_in_region(mask: np.ndarray, rows: np.ndarray, region: tuple[int, int]) -> np.ndarray:
    """For each voxel of `mask` ``(H, W, D)``, whether it is between two of `rows` ``(S, W, D)``."""
    by_bscan = mask.transpose(2, 0, 1)
    bscan, row, column = np.unravel_index(np.flatnonzero(by_bscan), by_bscan.shape)
    top, bottom = (rows[index, column, bscan] for index in region)
    return (top <= row) & (row < bottom)


def confine_lesion_map(lesions: np.ndarray, rows: np.ndarray, scheme: LabelScheme) -> np.ndarray:
    """Clear the voxels of a label map ``(H, W, D)`` that lie outside their class's region."""
    confined = lesions.transpose(2, 0, 1).copy()
    bscan, row, column = np.unravel_index(np.flatnonzero(confined != 0), confined.shape)
    regions = np.array(scheme.lesion_regions, dtype=np.intp).reshape(-1, 2)
    top, bottom = regions[confined[bscan, row, column] - 1].T
    outside = (row < rows[top, column, bscan]) | (row >= rows[bottom, column, bscan])
    confined[bscan[outside], row[outside], column[outside]] = 0
    return confined.transpose(1, 2, 0)


def part_by_depth(
    mask: np.ndarray, union: str, rows: np.ndarray | None, scheme: LabelScheme
) -> np.ndarray:
    """For each voxel of a union's `mask`, the deepest of its parts whose region starts above it."""
    (row, *columns), (first, *deeper) = np.nonzero(mask), LESION_UNIONS[union]
    labels = np.full(len(row), scheme.lesion_labels[first], dtype=np.uint8)
    if rows is not None:
        for name in deeper:
            top = rows[scheme.boundaries.index(scheme.lesions[name][0])]
            labels[row >= top[*columns]] = scheme.lesion_labels[name]
    return labels


def fit_boundaries(columns: np.ndarray, count: int) -> np.ndarray:
    """The ordered boundaries that contradict the fewest pixels of labelled columns.

    Args:
        columns: ``(H, N)`` layer labels from 1 to ``count - 1``, and 0 outside the retina.
        count: The number of boundaries, S.

    Returns:
        ``(S, N)`` float32 rows, each halfway between two pixels. They coincide in an empty column.
    """
    height, width = columns.shape
    mismatch = np.where(columns == 0, HOLE_COST, RELABEL_COST)

    def cost_above(label: int) -> np.ndarray:
        cost = np.zeros((height + 1, width), dtype=np.int32)
        np.cumsum(mismatch * (columns != label), axis=0, out=cost[1:])
        return cost

    # Dynamic programming: entries[s][r] ranks the choices of r as the first row below boundary s.
    best, entries = cost_above(0), []
    for label in (*range(1, count), 0):
        cost = cost_above(label)
        entries.append(best - cost)
        best = cost + np.minimum.accumulate(entries[-1], axis=0)

    candidates = np.arange(height + 1)[:, None]
    first_rows = [np.full(width, height)]
    for entry in reversed(entries):
        allowed = np.where(candidates <= first_rows[0], entry, np.iinfo(np.int32).max)
        first_rows.insert(0, allowed.argmin(axis=0))
    return np.maximum(np.stack(first_rows[:-1]) - 0.5, 0).astype(np.float32)


def boundaries_from_layer_map(
    layers: np.ndarray, count: int, *, columns: np.ndarray | None = None
) -> np.ndarray:
    """Convert a layer map ``(H, W, D)`` to `count` boundaries ``(S, W, D)``.

    Args:
        columns: ``(W, D)`` bool, to convert only these.

    Returns:
        Float32 rows, NaN in columns that are empty or were left out.
    """
    wanted = layers.max(axis=0) > 0
    if columns is not None:
        wanted &= columns
    rows = np.full((count, *wanted.shape), np.nan, dtype=np.float32)
    for bscan in np.flatnonzero(wanted.any(axis=0)):
        ascans = wanted[:, bscan]
        rows[:, ascans, bscan] = fit_boundaries(layers[:, ascans, bscan], count)
    return rows

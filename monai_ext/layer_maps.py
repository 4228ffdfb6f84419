"""From a painted layer map back to boundaries: the inverse of `topology.layer_map`."""

import numpy as np

# What it costs to take an unlabelled pixel into the retina, against 4 for overruling a label. So
# holes that were cut for lesions are bridged, whereas distant specks are dropped.
HOLE_COST, RELABEL_COST = 1, 4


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

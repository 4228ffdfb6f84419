"""The size of a lesion: volume and surface area of a bool mask ``(H, W, D)``."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from monai_ext.measurements.en_face import EnFace
from monai_ext.schemes import LESION_UNIONS, LabelScheme
from monai_ext.volume import Segmentation

UM3_PER_NL = 1e6
UM2_PER_MM2 = 1e6
PERIMETER_DIRECTIONS = 8


def reported_classes(scheme: LabelScheme) -> dict[str, list[int]]:
    """The labels of each class that has sizes: the scheme's own, after any union of them."""
    labels = scheme.lesion_labels
    unions = {
        union: [labels[part] for part in parts]
        for union, parts in LESION_UNIONS.items()
        if union not in labels and set(parts) <= set(labels)
    }
    return unions | {name: [label] for name, label in labels.items()}


def lesion_rows(segmentation: Segmentation) -> slice:
    """The rows from the first with any lesion to the last."""
    rows = np.flatnonzero(segmentation.lesions.max(axis=2).any(axis=1))
    return slice(int(rows[0]), int(rows[-1]) + 1) if rows.size else slice(0, 0)


def lesion_mask(lesions: np.ndarray, labels: Sequence[int], counted: np.ndarray) -> np.ndarray:
    """Where a label map ``(H, W, D)`` has one of `labels`, in the columns `counted` ``(W, D)``."""
    bscans = lesions.transpose(2, 0, 1)
    mask = np.zeros(bscans.shape, dtype=bool)
    for target, bscan, columns in zip(mask, bscans, counted.T.copy(), strict=True):
        if (found := reduce(np.logical_or, (bscan == label for label in labels))).any():
            np.logical_and(found, columns, out=target)
    return mask.transpose(1, 2, 0)


def column_counts(mask: np.ndarray) -> np.ndarray:
    """The number of lesion voxels in each column, ``(W, D)``."""
    return mask.view(np.uint8).sum(axis=0, dtype=np.uint16)


def lesion_volume_nl(mask: np.ndarray, axial_um: float, grid: EnFace) -> float:
    """The volume of a mask's voxels."""
    return float(np.sum(column_counts(mask) * grid.areas_um2)) * axial_um / UM3_PER_NL


def lesion_surface_area_mm2(mask: np.ndarray, axial_um: float, grid: EnFace) -> float:
    """The area of the smooth closed surface through a mask's outlines.

    Between two B-scans each piece is taken as the side of a frustum, whose area follows from the
    outlines' lengths and from the area that only one of them covers. A marching-cubes mesh would
    follow the voxels' terraces, which at usual B-scan distances adds a third.
    """
    lateral_um = grid.ascans.widths_um[0]
    steps, outline_um = _crofton_steps(axial_um, lateral_um)
    # Pixels are numbered row by row and B-scan by B-scan, with room for any step between those.
    height, width = np.add(mask.shape[:2], np.abs(steps).max(axis=0))
    if not (runs := _runs(mask, (height, width))).size:
        return 0.0
    lengths = runs[:, 1] - runs[:, 0]
    pixels_before = np.c_[lengths.cumsum() - lengths, lengths.cumsum()]
    outlines_um = np.zeros(len(runs))
    for offset, um in zip(steps @ (width, 1), outline_um, strict=True):
        staying = np.diff(np.interp(runs + offset, runs.ravel(), pixels_before.ravel()))[:, 0]
        outlines_um += um * (lengths - staying)

    # Each run borders the gap before its B-scan, and that after it.
    sides = np.vstack([runs, runs + height * width])
    gaps_um = np.pad(np.diff(grid.bscans.centres_um), 1, mode="edge")
    walls_um2 = np.tile(outlines_um, 2) / 2 * gaps_um[sides[:, 0] // (height * width)]
    pieces, covered = _pieces(sides, width)
    ledges = 2 * covered - np.bincount(pieces, np.tile(lengths, 2))
    areas_um2 = np.hypot(np.bincount(pieces, walls_um2), ledges * axial_um * lateral_um)
    return float(areas_um2.sum()) / UM2_PER_MM2


def _runs(mask: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """``(N, 2)``, where each run along a row starts and stops, in B-scans padded to `shape`."""
    pixels = np.zeros(1 + shape[0] * shape[1], dtype=bool)
    padded, edges = pixels[1:].reshape(shape), [np.zeros(0, dtype=np.int64)]
    for index, bscan in enumerate(mask.transpose(2, 0, 1)):
        if bscan.any():
            padded[: len(bscan), : bscan.shape[1]] = bscan
            edges.append(np.flatnonzero(pixels[1:] != pixels[:-1]) + index * padded.size)
    return np.concatenate(edges).reshape(-1, 2)


def _pieces(runs: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The connected piece of each of `runs`, which may overlap, and the pixels in each piece."""
    from scipy.sparse import coo_array, csgraph  # Slow to import, and a dry eye does without.

    order = np.argsort(runs[:, 0], kind="stable")
    reach = np.maximum.accumulate(runs[order, 1])
    apart = runs[order[1:], 0] > reach[:-1]
    starts, stops = runs[order, 0][np.r_[True, apart]], reach[np.r_[apart, True]]
    # Of two merged runs that touch across rows, one is the first that the other touches.
    links = []
    for shift in (-width, width):
        first = np.searchsorted(stops[:-1], starts + shift, side="right")
        touches = (starts[first] < stops + shift) & (stops[first] > starts + shift)
        links.append([np.flatnonzero(touches), first[touches]])
    ends = np.hstack(links)
    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(len(starts),) * 2)
    _, merged = csgraph.connected_components(graph, directed=False)
    pieces = merged[np.searchsorted(starts, runs[:, 0], side="right") - 1]
    return pieces, np.bincount(merged, stops - starts)


def _crofton_steps(axial_um: float, lateral_um: float) -> tuple[np.ndarray, np.ndarray]:
    """Steps in (rows, A-scans) that point evenly in all directions, for Crofton's formula.

    Also returns the length of outline that each pixel leaving a mask by that step stands for.
    """
    pixel_um = np.array([axial_um, lateral_um])
    wanted = np.arange(PERIMETER_DIRECTIONS) * np.pi / PERIMETER_DIRECTIONS
    # Steps of about two of the longer pixel sides resolve the angles and skip little detail.
    reach = np.column_stack([np.sin(wanted), np.cos(wanted)]) * 1.9 * pixel_um.max() / pixel_um
    steps = np.rint(reach).astype(int)
    steps //= np.gcd.reduce(steps, axis=1)[:, None]
    angles = np.arctan2(*(steps * pixel_um).T)
    shares = np.diff(angles, append=np.pi + angles[0])
    shares = (shares + np.roll(shares, 1)) / 2
    return steps, shares * pixel_um.prod() / np.linalg.norm(steps * pixel_um, axis=1)

"""The size of a lesion: volume and surface area of a bool mask ``(H, W, D)``."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import ndimage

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


def lesion_masks(
    segmentation: Segmentation, counted: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Each reported class in the columns `counted` ``(W, D)``, cut to the rows with any lesion."""
    labels = segmentation.lesions.transpose(2, 0, 1)
    rows = np.flatnonzero(labels.max(axis=2).any(axis=0))
    labels = labels[:, rows.min(initial=len(labels[0])) : rows.max(initial=0) + 1]
    labels = labels * counted.T.copy()[:, None]
    for name, (first, *others) in reported_classes(segmentation.scheme).items():
        mask = labels == first
        for label in others:
            mask |= labels == label
        yield name, mask.transpose(1, 2, 0)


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
    gaps_um = np.pad(np.diff(grid.bscans.centres_um), 1, mode="edge")
    empty = np.zeros(mask.shape[:2], dtype=bool)
    slabs = pairwise([empty, *mask.transpose(2, 0, 1), empty])
    area_um2 = 0.0
    for (near, far), gap_um in zip(slabs, gaps_um, strict=True):
        either = near | far
        if not either.any():
            continue
        rows, ascans = (np.flatnonzero(either.any(axis=axis)) for axis in (1, 0))
        box = np.s_[rows[0] : rows[-1] + 1, ascans[0] : ascans[-1] + 1]
        pair = np.stack([near[box], far[box]])
        pieces, count = ndimage.label(either[box])
        edges = [np.bincount(at, minlength=count + 1) for at in _leaving(pair, pieces, steps)]
        walls_um2 = outline_um @ edges / 2 * gap_um
        ledges = np.bincount(pieces[pair[0] ^ pair[1]], minlength=count + 1)
        area_um2 += np.hypot(walls_um2, ledges * axial_um * lateral_um).sum()
    return float(area_um2) / UM2_PER_MM2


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


def _leaving(masks: np.ndarray, pieces: np.ndarray, steps: np.ndarray) -> Iterator[np.ndarray]:
    """For each step, the piece of each pixel of `masks` ``(2, H, W)`` from which it leads out."""
    (height, width), (below, aside) = pieces.shape, np.abs(steps).max(axis=0)
    padded = np.zeros((2, height + below, width + 2 * aside), dtype=bool)
    padded[:, :height, aside : aside + width] = masks
    both = np.broadcast_to(pieces, masks.shape)
    for down, across in steps:
        yield both[masks > padded[:, down : down + height, aside + across :][..., :width]]

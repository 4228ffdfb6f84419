"""The size of a lesion: volume and surface area of a bool mask ``(H, W, D)``."""

from collections.abc import Iterator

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
    margins = np.abs(steps).max(axis=0)
    area_um2 = 0.0
    for gap, pair in _outline_pairs(mask, margins):
        pieces, count = ndimage.label(pair[0] | pair[1])
        edges = [np.bincount(at, minlength=count + 1) for at in _leaving(pair, pieces, steps)]
        walls_um2 = outline_um @ edges / 2 * gaps_um[gap]
        ledges = np.bincount(pieces[pair[0] ^ pair[1]], minlength=count + 1)
        area_um2 += np.hypot(walls_um2, ledges * axial_um * lateral_um).sum()
    return float(area_um2) / UM2_PER_MM2


def _outline_pairs(mask: np.ndarray, margins: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each gap with a lesion beside it, and its two B-scans ``(2, h, w)`` cut to that lesion.

    Gap n lies before B-scan n. Empty `margins` are added below and at the right.
    """
    bscans = mask.transpose(2, 0, 1)
    in_bscan = np.pad([bscan.any() for bscan in bscans], 1)
    for gap in np.flatnonzero(in_bscan[:-1] | in_bscan[1:]).tolist():
        beside = bscans[max(gap - 1, 0) : gap + 1]
        either = beside[0] | beside[-1]
        rows, ascans = (np.flatnonzero(either.any(axis=axis)) for axis in (1, 0))
        cut = beside[:, rows[0] : rows[-1] + 1, ascans[0] : ascans[-1] + 1]
        pair = np.zeros((2, *(cut.shape[1:] + margins)), dtype=bool)
        pair[: len(cut), : cut.shape[1], : cut.shape[2]] = cut
        yield gap, pair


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


def _leaving(pair: np.ndarray, pieces: np.ndarray, steps: np.ndarray) -> Iterator[np.ndarray]:
    """For each step, the piece of each pixel of `pair` from which it leads out.

    A step to the left of a row lands in the margin of the row before.
    """
    pixels = pair.ravel()
    for offset in steps @ (pieces.shape[1], 1):
        yield pieces.take(np.flatnonzero(pixels[:-offset] > pixels[offset:]), mode="wrap")

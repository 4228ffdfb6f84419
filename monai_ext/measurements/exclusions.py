"""The tests by which columns ``(W, D)`` are left out of thickness or of lesion sizes."""

import numpy as np
from scipy import ndimage

from monai_ext.volume import Segmentation

# At the optic disc, BM is this much less certain than usual over a wide stretch, and in this share
# of the patch the RPE has less than this share of its usual brightness.
DISC_UNCERTAINTY_FACTOR, DISC_DARK_SHARE, DISC_BRIGHTNESS = 2.5, 0.3, 0.7
# Shares of the picture's width: a wide stretch; a dome that the top edge cuts by more than its tip;
# and the middle, which in a macular scan the disc does not reach.
WIDE, DOME_WIDTH, MIDDLE = 0.025, 0.12, 0.4
# A model that is looking for an ILM beyond the top edge puts it within this many rows of the edge.
EDGE_ROWS = 3
# What lies above the ILM is tissue if it has this share of the inner retina's contrast.
VEIL = 0.5
# Tissue has at least this share of the contrast between the vitreous and the brightest layers.
DIMMEST_TISSUE = 0.3


def sample_rows(image: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The grey levels of a volume ``(H, W, D)`` at `rows` ``(..., W, D)``, in the same shape."""
    height, width, depth = image.shape
    at = np.rint(rows).astype(np.intp).clip(0, height - 1) * width
    at += np.add.outer(np.arange(width), np.arange(depth) * height * width)
    return image.transpose(2, 0, 1).reshape(-1).take(at)


def median_above_zero(values: np.ndarray) -> float:
    """Zeros come from a person's corrections, and say nothing of what is usual."""
    return float(np.median(values[values > 0])) if (values > 0).any() else 0.0


def stretches(columns: np.ndarray, share: float = WIDE) -> np.ndarray:
    """Those of `columns` that lie in a run of this share of their B-scan."""
    size = _odd_size(columns, share)
    return ndimage.grey_opening(columns.view(np.uint8), (size, 1)).view(bool)


def spanned_by(columns: np.ndarray) -> np.ndarray:
    """Each B-scan from the first of `columns` to the last."""
    return np.logical_or.accumulate(columns) & np.logical_or.accumulate(columns[::-1])[::-1]


def beyond_top_edge(
    image: np.ndarray, rows: np.ndarray, first_rows: np.ndarray, retina: np.ndarray
) -> np.ndarray:
    """Where the retina leaves the picture at the top, cut off or folded back as a mirror image.

    Between two places where it leaves, what looks like its surface is the mirrored dome, unless
    they are far apart and clear vitreous lies between them.
    """
    touching = retina & (rows[0] < first_rows + EDGE_ROWS)
    enclosed = spanned_by(touching)
    if not enclosed.any():
        return touching
    vitreous = np.percentile(image[::4, ::4], 20)
    inner, above = sample_rows(
        image, np.stack([0.8 * rows[0] + 0.2 * rows[-1], (first_rows + rows[0]) / 2])
    )
    veiled = above > vitreous + VEIL * (np.median(inner[retina]) - vitreous)
    gaps, _ = ndimage.label(stretches(~touching, DOME_WIDTH), [[0, 1, 0]] * 3)
    return enclosed & ((gaps == 0) | (_share_of_each(gaps, veiled) > 0.5))


def tissue_at_top_edge(image: np.ndarray, first_rows: np.ndarray) -> np.ndarray:
    """For a model without an ILM: where the picture starts in tissue, and not in the vitreous."""
    vitreous, brightest = np.percentile(image[::4, ::4], (20, 99))
    edge = sample_rows(image, first_rows + np.arange(EDGE_ROWS)[:, None, None]).mean(axis=0)
    edge = ndimage.uniform_filter1d(edge, _odd_size(edge, DOME_WIDTH), axis=0)
    return edge > vitreous + DIMMEST_TISSUE * (brightest - vitreous)


def patches_without_rpe(
    image: np.ndarray, segmentation: Segmentation, has_lesion: np.ndarray, valid: np.ndarray
) -> np.ndarray:
    """Wide patches with no RPE for the model to find, other than in the shadow of a lesion.

    They are the optic disc, or a scar or detachment under which BM is as unknown.
    """
    rows, uncertainty = segmentation.rows, segmentation.uncertainty_rows
    if rows is None or uncertainty is None:
        return np.zeros_like(valid)
    lost = uncertainty[-1] > DISC_UNCERTAINTY_FACTOR * median_above_zero(uncertainty[-1][valid])
    patches, count = ndimage.label(stretches(lost) & valid)
    if count == 0:
        return np.zeros_like(valid)

    heights = np.linspace(0.02, 0.2, 4)[:, None, None] * np.median((rows[-1] - rows[0])[valid])
    outer = sample_rows(image, rows[-1] - heights)
    rpe = ndimage.uniform_filter1d(outer, _odd_size(valid, WIDE), 1, np.float32).max(axis=0)
    dark = rpe < DISC_BRIGHTNESS * np.median(rpe, axis=0)
    bare = _share_of_each(patches, dark) > DISC_DARK_SHARE
    return bare & (_share_of_each(patches, has_lesion) < 0.5)


def optic_disc(without_rpe: np.ndarray, has_lesion: np.ndarray) -> np.ndarray:
    """The patches that lie aside of a macula, less any lesion that only reaches into them."""
    middle = np.abs(np.linspace(-1, 1, len(without_rpe)))[:, None] < MIDDLE
    aside = without_rpe & (_share_of_each(ndimage.label(without_rpe)[0], middle) == 0)
    return aside & ~(_share_of_each(ndimage.label(has_lesion)[0], ~aside) > 0.5)


def _share_of_each(patches: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each column, the share of its numbered patch that is among `columns`; 0 outside them."""
    among = np.bincount(patches.ravel(), (columns & (patches > 0)).ravel())
    return (among / np.bincount(patches.ravel()).clip(min=1))[patches]


def _odd_size(columns: np.ndarray, share: float) -> int:
    """A window's length in A-scans. It is odd, so that a mirrored scan is judged alike."""
    return max(3, round(share * len(columns)) | 1)

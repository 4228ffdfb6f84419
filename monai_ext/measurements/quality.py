"""Which columns of a scan can be measured, and which B-scans a person should look at.

Limits are relative to the scan's own median thickness, brightness and uncertainty, so that they
need no spacing and depend little on the weights.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from monai_ext.flags import Flag
from monai_ext.flags.measurements import COLUMNS_EXCLUDED, LOW_CONFIDENCE, RETINA_NOT_FOUND
from monai_ext.measurements.appearance import judge_appearance
from monai_ext.volume import WHITE, Scan, Segmentation

# Shares of the median thickness. The first marks a retina that is cut off or was erased, and the
# second an ILM or BM that the model cannot find.
MIN_THICKNESS = 0.1
MAX_SURFACE_UNCERTAINTY = 0.25
# A column is doubtful at this multiple of the median uncertainty, held between these shares.
DOUBT_FACTOR, DOUBT_LIMITS = 1.6, (0.02, 0.12)
# At the optic disc, BM is this much less certain than usual over this share of the scan's width,
# and in this share of the patch the RPE has less than this share of its usual brightness.
DISC_UNCERTAINTY_FACTOR, DISC_WIDTH, DISC_DARK_SHARE, DISC_BRIGHTNESS = 2.5, 0.025, 0.3, 0.7
# Shares of columns: of a B-scan to be reviewed, and of a scan to be flagged.
REVIEW_SHARE, EXCLUDED_SHARE, DOUBTFUL_SHARE = 0.15, 0.05, 1 / 3


@dataclass(frozen=True)
class Quality:
    """The verdict on a scan and its segmentation.

    Attributes:
        valid: ``(W, D)`` bool, the columns that show retina. Only these are measured; none is if
            the scan as a whole is unusable.
        doubtful: ``(W, D)`` bool, the valid columns whose boundaries the model is unsure of.
        review_order: The B-scans that deserve a look, the most doubtful first.
    """

    valid: np.ndarray
    doubtful: np.ndarray
    review_order: tuple[int, ...] = ()
    flags: tuple[Flag, ...] = ()

    @property
    def usable(self) -> bool:
        """Whether anything can be measured."""
        return bool(self.valid.any())


def assess_quality(scan: Scan, segmentation: Segmentation) -> Quality:
    """Judge each column from the image and, where there are any, from the boundaries."""
    valid, fault = judge_appearance(scan.image)
    if fault:
        return _unusable(valid, fault)
    doubtful = np.zeros_like(valid)
    rows, uncertainty = segmentation.rows, segmentation.uncertainty_rows
    if rows is not None:
        thickness = rows[-1] - rows[0]
        usual = _median_above_zero(thickness[valid])
        valid &= (thickness > MIN_THICKNESS * usual) & ~_cut_off(scan.image, rows)
        if uncertainty is not None and valid.any():
            if np.median(uncertainty[0][valid]) > MAX_SURFACE_UNCERTAINTY * usual:
                return _unusable(valid, RETINA_NOT_FOUND)
            valid &= ~_optic_disc(scan.image, segmentation.lesions, rows, uncertainty[-1], valid)
            valid &= ~_wide_stretches(uncertainty[-1] > MAX_SURFACE_UNCERTAINTY * usual)
            mean = uncertainty.mean(axis=0)
            limit = DOUBT_FACTOR * _median_above_zero(mean[valid])
            doubtful = valid & (mean > np.clip(limit, *np.multiply(DOUBT_LIMITS, usual)))
    if not valid.any():
        return _unusable(valid, RETINA_NOT_FOUND)

    flags = []
    if (excluded := 1 - valid.mean()) > EXCLUDED_SHARE:
        flags.append(COLUMNS_EXCLUDED(share=excluded))
    if (share := doubtful.sum() / valid.sum()) > DOUBTFUL_SHARE:
        flags.append(LOW_CONFIDENCE(share=share))
    shares = (doubtful | ~valid).mean(axis=0)
    order = [int(bscan) for bscan in np.argsort(-shares, kind="stable")]
    review_order = tuple(bscan for bscan in order if shares[bscan] > REVIEW_SHARE)
    return Quality(valid, doubtful, review_order, tuple(flags))


def screen(scan: Scan, segmentation: Segmentation) -> tuple[Segmentation, Quality]:
    """Judge a model's result and clear its lesions in invalid columns, as its volumes omit them."""
    quality = assess_quality(scan, segmentation)
    if not quality.usable:
        return segmentation, quality
    kept = segmentation.lesions.transpose(2, 0, 1) * quality.valid.T.copy()[:, None]
    return replace(segmentation, lesions=kept.transpose(1, 2, 0)), quality


def _unusable(like: np.ndarray, fault: Flag) -> Quality:
    nothing = np.zeros_like(like)
    return Quality(nothing, nothing, flags=(fault,))


def _median_above_zero(values: np.ndarray) -> float:
    """Zeros come from a person's corrections, and say nothing of what is usual."""
    return float(np.median(values[values > 0])) if (values > 0).any() else 0.0


def sample_rows(image: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The grey level at one row in each column, ``(W, D)``."""
    nearest = np.rint(rows).astype(np.intp).clip(0, len(image) - 1)
    return np.take_along_axis(image, nearest[None], axis=0)[0]


def _cut_off(image: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The columns whose retina runs into the image's edge or into a white margin."""
    cut = (rows[0] < 1) | (rows[-1] > len(image) - 2)
    cut |= (image[0] >= WHITE) & (sample_rows(image, rows[0] - 3) >= WHITE)
    return cut | (image[-1] >= WHITE) & (sample_rows(image, rows[-1] + 3) >= WHITE)


def _wide(columns: np.ndarray) -> int:
    return max(3, round(DISC_WIDTH * len(columns)))


def _wide_stretches(columns: np.ndarray) -> np.ndarray:
    """Those of `columns` ``(W, D)`` that lie in a wide run along their B-scan."""
    core = ndimage.minimum_filter1d(columns, _wide(columns), axis=0)
    return ndimage.maximum_filter1d(core, _wide(columns), axis=0) & columns


def _optic_disc(
    image: np.ndarray,
    lesions: np.ndarray,
    rows: np.ndarray,
    bm_uncertainty: np.ndarray,
    valid: np.ndarray,
) -> np.ndarray:
    """Wide patches with no RPE for the model to find, other than in the shadow of a lesion.

    A scar or detachment under which the model loses BM is caught too; its thickness is as unknown.
    """
    lost = bm_uncertainty > DISC_UNCERTAINTY_FACTOR * _median_above_zero(bm_uncertainty[valid])
    patches, count = ndimage.label(_wide_stretches(lost) & valid)
    if count == 0:
        return np.zeros_like(valid)

    heights = np.linspace(0.02, 0.2, 4)[:, None, None] * np.median((rows[-1] - rows[0])[valid])
    outer = np.stack([sample_rows(image, row) for row in rows[-1] - heights])
    rpe = ndimage.uniform_filter1d(outer, _wide(valid), axis=1, output=np.float32).max(axis=0)
    dark = rpe < DISC_BRIGHTNESS * np.median(rpe, axis=0)
    labels = np.arange(1, count + 1)
    is_disc = ndimage.mean(dark, patches, labels) > DISC_DARK_SHARE
    is_disc &= ndimage.mean(lesions.max(axis=0) > 0, patches, labels) < 0.5
    return np.isin(patches, labels[is_disc])

"""Which columns of a scan can be measured, and which B-scans a person should look at.

Thickness and lesions are judged apart: thickness needs the ILM and BM, lesions only a retina that
is in view. Limits are relative to the scan's own median thickness, brightness and uncertainty, so
that they need no spacing and depend little on the weights.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from monai_ext.appearance import Appearance, judge_appearance
from monai_ext.flags import Flag
from monai_ext.flags.measurements import (
    COLUMNS_EXCLUDED,
    LESIONS_CLEARED,
    LOW_CONFIDENCE,
    RETINA_CUT_OFF,
    RETINA_NOT_FOUND,
)
from monai_ext.flags.scans import OPTIC_DISC_SCAN
from monai_ext.measurements import exclusions
from monai_ext.measurements.exclusions import median_above_zero, stretches
from monai_ext.measurements.region import shows_optic_disc
from monai_ext.measurements.thickness import retina_alone
from monai_ext.volume import Scan, Segmentation

# Shares of the median thickness. The first marks a retina that is cut off or was erased, and the
# second an ILM or BM that the model cannot find.
MIN_THICKNESS = 0.1
MAX_SURFACE_UNCERTAINTY = 0.25
# A column is doubtful at this multiple of the median uncertainty, held between these shares.
DOUBT_FACTOR, DOUBT_LIMITS = 1.6, (0.02, 0.12)
# The longest stretch within a person's line that may have stayed in place, as a share of the width.
MAX_UNMOVED = 0.1
# Shares of columns: of a B-scan to be reviewed, and of a scan to be flagged.
REVIEW_SHARE, EXCLUDED_SHARE, DOUBTFUL_SHARE = 0.15, 0.05, 1 / 3


class Drawing(NamedTuple):
    """What a person did to a result. Each is ``(W, D)`` bool, or one value for all columns.

    Attributes:
        boundaries: Where a boundary was moved. Thickness and lesions count there.
        lesions: Where lesions were painted or erased. They count there, even in the dark.
        ungradable: Where nothing counts.
        cleared: Where an old result holds no lesions because they were removed before it was
            stored. They are unknown there.
    """

    boundaries: np.ndarray | bool = False
    lesions: np.ndarray | bool = False
    ungradable: np.ndarray | bool = False
    cleared: np.ndarray | bool = False


@dataclass(frozen=True)
class Quality:
    """The verdict on a scan and its segmentation. Arrays are ``(W, D)`` bool.

    Attributes:
        valid: Where thickness is measured.
        doubtful: The valid columns whose boundaries the model is unsure of.
        seen: Where lesions are known. That includes the optic disc, which has none.
        counted: Where the segmentation's lesions count. If not `seen`, there may be more.
        picture: The A-scans between any padding at the sides.
        review_order: The B-scans that deserve a look, the most doubtful first.
        flags: If nothing can be measured, the first is the reason.
    """

    valid: np.ndarray
    doubtful: np.ndarray
    seen: np.ndarray
    counted: np.ndarray
    picture: slice
    review_order: tuple[int, ...] = ()
    flags: tuple[Flag, ...] = ()

    @property
    def disc(self) -> np.ndarray:
        """The optic disc, which is in view and yet no retina."""
        return self.seen & ~self.counted

    @property
    def usable(self) -> bool:
        """Whether anything can be measured."""
        return bool(self.valid.any() or self.seen.any())


class _Columns(NamedTuple):
    """What the image and the model make of each column, before a person has their say."""

    valid: np.ndarray
    doubtful: np.ndarray
    seen: np.ndarray
    disc: np.ndarray
    cut_off: np.ndarray


def assess_quality(
    scan: Scan, segmentation: Segmentation, drawing: Drawing | None = None
) -> Quality:
    """Judge each column from the image, the boundaries if there are any, and a person's work."""
    segmentation, appearance = retina_alone(segmentation), judge_appearance(scan.image, scan.imaged)
    recognised = _recognise_disc_scan(scan, segmentation, appearance.signal)
    scan = replace(scan, geometry=replace(scan.geometry, flags=scan.geometry.flags + recognised))
    nothing = np.zeros_like(appearance.signal)
    redrawn, painted, ungradable, cleared = (nothing | mask for mask in drawing or Drawing())
    picture = _between_padding(appearance)
    judged = None if appearance.fault else _judge(scan, segmentation, appearance, picture)
    valid, doubtful, seen, disc, cut_off = judged or [nothing] * 5

    redrawn[redrawn] = np.ptp(scan.image[:, redrawn], axis=0) > 0  # Nobody can trace a blank.
    if segmentation.rows is not None:
        redrawn &= segmentation.rows[-1] > segmentation.rows[0]
    # Where a person's line happens to follow the model's for a while, they have drawn it too.
    along = exclusions.spanned_by(redrawn) & ~stretches(~redrawn, MAX_UNMOVED)
    redrawn |= along & seen & ~disc & ~cut_off
    valid = (valid | redrawn) & ~ungradable
    in_view = appearance.signal | (judged is None)
    seen = disc & ~redrawn | (seen | redrawn & in_view) & ~cleared | painted & in_view
    if judged is None:  # Whoever paints in a B-scan that was refused has graded all of it.
        seen[picture] |= painted.any(axis=0)
    seen &= ~ungradable
    counted = (seen | cut_off | cleared & appearance.signal) & ~disc | redrawn | painted
    quality = Quality(valid, doubtful & valid & ~redrawn, seen, counted & ~ungradable, picture)
    if not quality.usable:
        reasons = () if ungradable.all() else (appearance.fault or RETINA_NOT_FOUND,)
        return replace(quality, flags=reasons)

    shares = (quality.doubtful | ~valid)[picture].mean(axis=0)
    order = [int(bscan) for bscan in np.argsort(-shares, kind="stable")]
    return replace(
        quality,
        review_order=tuple(bscan for bscan in order if shares[bscan] > REVIEW_SHARE),
        flags=(
            *_flags(quality, cut_off & ~valid, cleared & appearance.signal & ~seen),
            *recognised,
        ),
    )


def screen(
    scan: Scan, segmentation: Segmentation, drawing: Drawing | None = None
) -> tuple[Segmentation, Quality]:
    """Judge a result and clear the lesions that do not count, as in the disc or in a blink."""
    quality = assess_quality(scan, segmentation, drawing)
    if not (quality.usable and segmentation.lesions.max(axis=0)[~quality.counted].any()):
        return segmentation, quality
    kept = segmentation.lesions.transpose(2, 0, 1) * quality.counted.T.copy()[:, None]
    return replace(segmentation, lesions=kept.transpose(1, 2, 0)), quality


def _recognise_disc_scan(
    scan: Scan, segmentation: Segmentation, signal: np.ndarray
) -> tuple[Flag, ...]:
    """The flag for a raster of the optic disc whose file does not say what it shows."""
    geometry = scan.geometry
    silent = geometry.region is None and not OPTIC_DISC_SCAN.among(geometry.flags)
    is_raster = geometry.pattern == "raster" and signal.shape[1] > 1
    return (
        (OPTIC_DISC_SCAN,)
        if silent and is_raster and shows_optic_disc(segmentation, signal)
        else ()
    )


def _between_padding(appearance: Appearance) -> slice:
    first, stop = appearance.imaged
    ascans = np.flatnonzero((first < stop).any(axis=1))
    return slice(int(ascans[0]), int(ascans[-1]) + 1) if ascans.size else slice(0, len(first))


def _judge(
    scan: Scan, segmentation: Segmentation, appearance: Appearance, picture: slice
) -> _Columns | None:
    """Apply every test to the picture alone, so that padding changes nothing."""
    rows, uncertainty = (
        None if array is None else array[:, picture]
        for array in (segmentation.rows, segmentation.uncertainty_rows)
    )
    inside = Segmentation(segmentation.scheme, segmentation.lesions[:, picture], rows, uncertainty)
    signal, first, stop = (array[picture] for array in (appearance.signal, *appearance.imaged))
    columns = _judge_picture(
        replace(scan, image=scan.image[:, picture]), inside, signal, first, stop
    )
    padding = ((picture.start, len(appearance.signal) - picture.stop), (0, 0))
    return columns and _Columns(*(np.pad(mask, padding) for mask in columns))


def _judge_picture(
    scan: Scan, segmentation: Segmentation, signal: np.ndarray, first: np.ndarray, stop: np.ndarray
) -> _Columns | None:
    """``None`` if the model finds no retina between the rows `first` and `stop`."""
    rows, uncertainty = segmentation.rows, segmentation.uncertainty_rows
    nothing = np.zeros_like(signal)
    if rows is None:
        cut_off = signal & exclusions.tissue_at_top_edge(scan.image, first)
        seen = signal & ~stretches(cut_off, exclusions.DOME_WIDTH)
        return _Columns(seen, nothing, seen, nothing, signal & ~seen)
    thickness = rows[-1] - rows[0]
    usual = median_above_zero(thickness[signal])
    retina = signal & (thickness > MIN_THICKNESS * usual)
    above = retina & exclusions.beyond_top_edge(scan.image, rows, first, retina)
    valid = retina & ~above & (rows[-1] <= stop - 2)
    # Lesions stay in view if only a dome's tip is cut, or if only BM has sunk to the bottom edge.
    seen = retina & ~stretches(above, exclusions.DOME_WIDTH) & (rows[-2:][0] <= stop - 2)
    cut_off = retina & ~valid
    if uncertainty is None:
        return _Columns(valid, nothing, seen, nothing, cut_off)
    if not seen.any() or np.median(uncertainty[0][seen]) > MAX_SURFACE_UNCERTAINTY * usual:
        return None

    has_lesion = segmentation.lesions.max(axis=0) > 0
    disc = without_rpe = exclusions.patches_without_rpe(scan.image, segmentation, has_lesion, valid)
    if not OPTIC_DISC_SCAN.among(scan.geometry.flags):
        disc = exclusions.optic_disc(without_rpe, has_lesion)
    lost = uncertainty[[0, -1]].max(axis=0) > MAX_SURFACE_UNCERTAINTY * usual
    valid &= ~without_rpe & ~stretches(lost)
    mean = uncertainty.mean(axis=0)
    limit = DOUBT_FACTOR * median_above_zero(mean[valid])
    doubtful = mean > np.clip(limit, *np.multiply(DOUBT_LIMITS, usual))
    return _Columns(valid, doubtful, seen, disc, cut_off)


def _flags(quality: Quality, cut_off: np.ndarray, cleared: np.ndarray) -> Iterator[Flag]:
    valid, cut_off = quality.valid[quality.picture], cut_off[quality.picture]
    if (excluded := float(1 - valid.mean())) > EXCLUDED_SHARE:
        yield COLUMNS_EXCLUDED(share=excluded)
    middle = cut_off[len(cut_off) // 4 : -len(cut_off) // 4]
    if count := int(stretches(middle, 2 * exclusions.WIDE).any(axis=0).sum()):
        yield RETINA_CUT_OFF(bscans=count)
    if (share := float(quality.doubtful.sum() / max(valid.sum(), 1))) > DOUBTFUL_SHARE:
        yield LOW_CONFIDENCE(share=share)
    if cleared.any():
        yield LESIONS_CLEARED

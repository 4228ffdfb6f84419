"""Which columns of a scan can be measured, and which B-scans a person should look at."""

from dataclasses import dataclass

import numpy as np

from monai_ext.volume import Scan, Segmentation


@dataclass(frozen=True)
class Quality:
    """The verdict on a scan and its segmentation.

    Attributes:
        valid: ``(W, D)`` bool, the columns that show retina. Only these are measured; none is if
            the scan as a whole is unusable.
        doubtful: ``(W, D)`` bool, the valid columns whose boundaries the model is unsure of.
        uncertainty_rows: ``(W, D)`` float32, the mean over boundaries, or ``None``.
        review_order: The B-scans that deserve a look, the most doubtful first.
    """

    valid: np.ndarray
    doubtful: np.ndarray
    uncertainty_rows: np.ndarray | None
    review_order: tuple[int, ...]
    flags: tuple[str, ...] = ()

    @property
    def usable(self) -> bool:
        """Whether anything can be measured."""
        return bool(self.valid.any())


def assess_quality(scan: Scan, segmentation: Segmentation) -> Quality:
    """Judge each column from the image and from the model's uncertainty."""
    valid = scan.image.max(axis=0) > scan.image.min(axis=0)
    if segmentation.uncertainty_rows is None:
        return Quality(valid, np.zeros_like(valid), None, ())
    uncertainty = segmentation.uncertainty_rows.mean(axis=0)
    doubtful = valid & (uncertainty > 3)
    share = doubtful.mean(axis=0)
    order = tuple(int(bscan) for bscan in np.argsort(-share) if share[bscan] > 0.1)
    return Quality(valid, doubtful, uncertainty, order)

"""The device's picture of the fundus, and where the scan lies on it."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from monai_ext.report.embedding import embed_picture
from monai_ext.report.fundus import FundusView
from monai_ext.volume import Fundus

PICTURE_PIXELS = 1024
# How much of the fundus is shown around the scan, as a share of the scan's extent.
MARGIN = 0.3


class FundusPicture(NamedTuple):
    """The fundus, in its own pixels.

    Attributes:
        shown: The left, top, width and height of the part around the scan.
        lines: The start and end (x, y) of each B-scan.
        placement: The SVG matrix from a `FundusView`'s micrometres, if the scan is a raster.
    """

    picture: str
    size: tuple[int, int]
    shown: list[float]
    lines: list[list[float]]
    placement: list[float] | None


def fundus_picture(fundus: Fundus | None, view: FundusView | None) -> FundusPicture | None:
    """Lay the scan on the fundus, unless the picture is blank or the scan lies outside it."""
    if fundus is None or not np.ptp(fundus.pixels) or not np.isfinite(fundus.lines).all():
        return None
    picture, ends = Image.fromarray(fundus.pixels), fundus.lines.reshape(-1, 2)
    low, high = ends.min(axis=0), ends.max(axis=0)
    middle, reach = (low + high) / 2, (0.5 + MARGIN) * (high - low).max()
    corner = np.maximum(middle - reach, 0)
    extent = np.minimum(middle + reach, picture.size) - corner
    if extent.min() < 1:
        return None
    size = picture.size
    picture.thumbnail((PICTURE_PIXELS, PICTURE_PIXELS))
    return FundusPicture(
        embed_picture(picture, "jpeg", quality=85),
        size,
        [*corner.tolist(), *extent.tolist()],
        fundus.lines.reshape(-1, 4).round(2).tolist(),
        None if view is None else _placement(view, ends),
    )


def _placement(view: FundusView, ends: np.ndarray) -> list[float]:
    """The affine map that best takes the ends of the view's B-scans to those on the fundus."""
    left_um, _, width_um, _ = view.box_um
    points_um = [(x, y, 1) for y in view.bscans_um for x in (left_um, left_um + width_um)]
    return np.linalg.lstsq(points_um, ends)[0].ravel().tolist()

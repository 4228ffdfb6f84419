"""What the three exports of Heidelberg's Spectralis have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monai_ext.geometry import Pattern, Spacing
from monai_ext.io.images import stack_bscans
from monai_ext.io.readers.fields import usable_rows
from monai_ext.io.scan_lines import Layout, lay_out
from monai_ext.io.source import StoredScan
from monai_ext.volume import Fundus

# The device's boundaries that we show, in the order of its numbers for them.
DEVICE_BOUNDARIES = ("ILM", "BM")
SAME_SPACING = 0.01
FARTHEST_UM = 1e6


class Bscan(NamedTuple):
    """One B-scan of an export.

    Attributes:
        line_um: ``(2, 2)`` the (x, y) of its start and end, from the localiser's top left corner.
        rows: ``(W,)`` the device's boundaries by name.
    """

    pixels: np.ndarray
    line_um: np.ndarray
    axial_um: float
    lateral_um: float
    is_circle: bool
    rows: Mapping[str, np.ndarray]


class Localiser(NamedTuple):
    """The infrared picture ``(h, w)`` of the fundus, and its pixels' width and height."""

    pixels: np.ndarray
    pixel_um: tuple[float, float]


def assemble(
    bscans: Sequence[Bscan],
    localiser: Localiser | None,
    *,
    pattern: Pattern | None = None,
    rounded: bool = False,
) -> StoredScan:
    """Put B-scans in order across their raster, and on the fundus. See `lay_out_bscans`."""
    layout = lay_out_bscans(bscans, pattern=pattern, rounded=rounded)
    ordered = [bscans[index] for index in layout.order]
    pixels = stack_bscans([bscan.pixels for bscan in ordered])
    _, height, width = pixels.shape

    spacing = Spacing(
        _shared([bscan.axial_um for bscan in bscans]),
        _shared([bscan.lateral_um for bscan in bscans]),
        layout.step,
    )
    rows = {name: np.full((width, len(bscans)), np.nan) for name in DEVICE_BOUNDARIES}
    for index, bscan in enumerate(ordered):
        for name, values in bscan.rows.items():
            if len(values) == width:
                rows[name][:, index] = values
    fundus = None
    if localiser and not any(bscan.is_circle for bscan in bscans) and min(localiser.pixel_um) > 0:
        fundus = Fundus(localiser.pixels, _lines_um(ordered) / localiser.pixel_um)
    return StoredScan(
        pixels,
        replace(layout.geometry(), spacing=spacing, scale_from_focus=True),
        layout.offsets,
        device_rows=usable_rows(rows, height),
        fundus=fundus,
    )


def lay_out_bscans(
    bscans: Sequence[Bscan], *, pattern: Pattern | None = None, rounded: bool = False
) -> Layout:
    """Tell the pattern, and a raster's order.

    Args:
        pattern: What the file says, unless the lines are to tell.
        rounded: Whether the lines are given in whole micrometres.
    """
    circles = [bscan.is_circle for bscan in bscans]
    if any(circles):
        pattern = "circle" if all(circles) else "mixed"
    if pattern:
        return Layout(np.arange(len(bscans)), pattern)
    starts, ends = _lines_um(bscans).swapaxes(0, 1)
    return lay_out(starts, ends - starts, rounded=rounded)


def _lines_um(bscans: Sequence[Bscan]) -> np.ndarray:
    lines = np.array([bscan.line_um for bscan in bscans], dtype=float)
    return np.where(np.abs(lines) < FARTHEST_UM, lines, np.nan)


def _shared(distances_um: Sequence[float]) -> float | None:
    """The distance that all B-scans have, if they have one."""
    usual = float(np.median(distances_um))
    return usual if usual and np.allclose(distances_um, usual, rtol=SAME_SPACING) else None

"""What the lines along which B-scans were taken say about a scan's pattern, order and spacing.

Coordinates are those of the fundus view: rightwards, downwards (inferior) and, if given, depth.
"""

from typing import Literal, NamedTuple

import numpy as np

from monai_ext.flags import Flag
from monai_ext.flags.scans import BSCANS_MISSING, BSCANS_REORDERED, BSCANS_UNEVEN, RASTER_ROTATED
from monai_ext.geometry import Geometry, Pattern

PARALLEL_COSINE = np.cos(np.radians(1.5))
ALIGNED_COSINE = np.cos(np.radians(20))
EVEN_TOLERANCE = 0.1  # Of one step.
ROUNDING_TOLERANCE = 0.7  # Of the unit, where positions were rounded to whole localiser pixels.


class Layout(NamedTuple):
    """How B-scans lie beside each other.

    Attributes:
        order: ``(D,)`` the stored index of each B-scan, in order across the raster.
        step: The usual distance between neighbours, in the unit of the coordinates.
        offsets: ``(D,)`` each ordered B-scan's distance from the first, in steps.
    """

    order: np.ndarray
    pattern: Pattern = "raster"
    step: float | None = None
    offsets: np.ndarray | None = None
    first_bscan: Literal["superior", "inferior"] | None = None
    fundus_aligned: bool = True

    def geometry(self) -> Geometry:
        """The part of a scan's geometry that the layout decides."""
        flags = []
        if (np.diff(self.order) < 0).any():
            flags.append(BSCANS_REORDERED)
        if not self.fundus_aligned:
            flags.append(RASTER_ROTATED)
        return Geometry(
            pattern=self.pattern,
            first_bscan=self.first_bscan,
            fundus_aligned=self.fundus_aligned,
            flags=tuple(flags),
        )


def lay_out(starts: np.ndarray, directions: np.ndarray, *, rounded: bool = False) -> Layout:
    """Lay out straight B-scans from their first A-scans and directions, each ``(D, 2 or 3)``.

    The stored order is kept, in either direction, unless it jumps back and forth. A direction of
    zero is unknown. For `rounded`, see `measure_steps`.
    """
    order = np.arange(len(starts))
    if len(starts) == 1 or not np.isfinite([starts, directions]).all():
        return Layout(order)
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True).clip(min=1e-12)
    fast = directions[0]
    if fast.any() and (np.abs(directions @ fast) < PARALLEL_COSINE).any():
        return Layout(order, "radial")
    aligned = bool(not fast.any() or fast[0] > ALIGNED_COSINE)
    across = starts - starts[0]
    across = across - np.outer(across @ fast, fast)
    slow = across[np.linalg.norm(across, axis=1).argmax()]
    if np.linalg.norm(slow) < 1e-6:
        return Layout(order, fundus_aligned=aligned)
    slow = slow / np.linalg.norm(slow)
    positions = across @ slow
    if (np.diff(positions) < 0).any():
        slow = slow * np.sign(slow[np.abs(slow).argmax()])
        order = np.argsort(across @ slow, kind="stable")
        positions = across[order] @ slow
    first_bscan: Literal["superior", "inferior"] | None = None
    if abs(slow[1]) > ALIGNED_COSINE:
        first_bscan = "superior" if slow[1] > 0 else "inferior"
    step, offsets = measure_steps(positions, rounded=rounded)
    if not np.diff(offsets).all():
        return Layout(np.arange(len(starts)), "repeated")
    return Layout(order, "raster", step, offsets, first_bscan, aligned)


def measure_steps(positions: np.ndarray, *, rounded: bool = False) -> tuple[float, np.ndarray]:
    """The usual step between rising positions ``(D,)``, and their offsets in such steps.

    Args:
        rounded: Whether the positions are whole numbers, and so up to half a unit off.
    """
    steps = np.diff(positions)
    step = float(np.quantile(steps[steps > 1e-9], 0.5, method="lower"))
    if rounded:
        usual = steps[np.abs(steps - step) < 1.5].mean()
        for counts in (np.ones_like(steps), np.rint(steps / usual)):
            offsets = np.concatenate([[0], counts.cumsum()])
            slope, start = np.polyfit(offsets, positions, 1)
            if np.abs(start + slope * offsets - positions).max() <= ROUNDING_TOLERANCE:
                return float(slope), offsets
    counts = np.rint(steps / step)
    if np.allclose(steps / step, counts, rtol=0, atol=EVEN_TOLERANCE):
        return float(steps.sum() / counts.sum()), np.concatenate([[0], counts.cumsum()])
    return step, (positions - positions[0]) / step


def offsets_of_numbers(numbers: list[int]) -> np.ndarray | None:
    """The offsets ``(D,)`` of B-scans with these serial numbers, if they rise."""
    steps = np.diff(numbers)
    if len(numbers) < 2 or (steps <= 0).any():
        return None
    return np.subtract(numbers, numbers[0]) / np.gcd.reduce(steps)


def describe_gaps(offsets: np.ndarray) -> tuple[Flag, ...]:
    """A flag for B-scans that are missing or unevenly spaced, if any are."""
    steps = np.diff(offsets)
    if (steps == 1).all():
        return ()
    if (steps % 1 == 0).all() and steps.min() >= 1:
        missing, total = int((steps - 1).sum()), int(offsets[-1] + 1)
        return (BSCANS_MISSING(missing=missing, total=total, after=int(np.argmax(steps > 1))),)
    return (BSCANS_UNEVEN,)

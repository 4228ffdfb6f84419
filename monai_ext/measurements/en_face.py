"""The patch of fundus that each A-scan stands for."""

from typing import NamedTuple

import numpy as np

from monai_ext.geometry import Geometry

# A B-scan stands for the retina up to halfway to its neighbour, but across a gap no further than
# this or the usual step, whichever is larger.
MAX_REACH_UM = 250.0
# A lone B-scan is laid out as a strip this wide, so that 1 nL in it is 0.001 mm² of its picture.
STRIP_UM = 1000.0
# The side of a scan of unknown size, for judging gaps but never for a size.
NOMINAL_SIDE_UM = 6000.0


class Axis(NamedTuple):
    """Centres and extents of the N samples along one axis, ascending from sample 0 at 0 µm."""

    centres_um: np.ndarray
    starts_um: np.ndarray
    ends_um: np.ndarray

    @classmethod
    def around(cls, centres_um: np.ndarray) -> Axis:
        """Share the axis among at least two ascending positions."""
        steps = np.diff(centres_um)
        reach = np.minimum(steps / 2, _reach_um(steps))
        before, after = np.r_[reach[0], reach], np.r_[reach, reach[-1]]
        return cls(centres_um, centres_um - before, centres_um + after)

    @property
    def widths_um(self) -> np.ndarray:
        """The length that each sample stands for."""
        return self.ends_um - self.starts_um

    @property
    def widest_bridge_um(self) -> float:
        """The greatest distance between two samples that leaves no gap between them."""
        return 2 * _reach_um(np.diff(self.centres_um)) if len(self.centres_um) > 1 else 0.0

    def without_gaps(self, beyond_um: float = 0) -> Axis:
        """Let every sample reach halfway to its neighbours, and the end ones further out."""
        halfway = (self.centres_um[1:] + self.centres_um[:-1]) / 2
        first, last = self.starts_um[0] - beyond_um, self.ends_um[-1] + beyond_um
        return Axis(self.centres_um, np.r_[first, halfway], np.r_[halfway, last])

    def without_bridges(self) -> Axis:
        """Let no sample stand in for a missing neighbour."""
        half_um = np.quantile(self.widths_um, 0.5, method="lower") / 2
        starts = np.maximum(self.starts_um, self.centres_um - half_um)
        return Axis(self.centres_um, starts, np.minimum(self.ends_um, self.centres_um + half_um))

    def position_um(self, index: float) -> float:
        """Where a fractional index lies."""
        return float(np.interp(index, np.arange(len(self.centres_um)), self.centres_um))

    def index_at(self, position_um: float) -> float:
        """The fractional index at a position."""
        return float(np.interp(position_um, self.centres_um, np.arange(len(self.centres_um))))

    def overlap_um(self, starts_um: np.ndarray, ends_um: np.ndarray) -> np.ndarray:
        """The length that each sample shares with each of M intervals, ``(N, M)``."""
        starts = np.maximum(self.starts_um[:, None], starts_um)
        ends = np.minimum(self.ends_um[:, None], ends_um)
        return np.maximum(ends - starts, 0).astype(np.float32)


def _reach_um(steps_um: np.ndarray) -> float:
    return max(MAX_REACH_UM, float(np.median(steps_um)))


class EnFace(NamedTuple):
    """A raster seen from the front. Maps on it are ``(W, D)``."""

    ascans: Axis
    bscans: Axis

    @property
    def areas_um2(self) -> np.ndarray:
        """The area that each column stands for, ``(W, D)``."""
        return np.outer(self.ascans.widths_um, self.bscans.widths_um)

    def position_um(self, ascan: float, bscan: float) -> np.ndarray:
        """Where a fractional A-scan and B-scan lie."""
        return np.array([self.ascans.position_um(ascan), self.bscans.position_um(bscan)])

    def without_bridges(self) -> EnFace:
        """The grid in which no B-scan stands in for a missing neighbour."""
        return EnFace(self.ascans, self.bscans.without_bridges())

    def without_gaps(self, beyond_um: float = 0) -> EnFace:
        """The grid in which each place belongs to the nearest column, however far that is."""
        return EnFace(*(axis.without_gaps(beyond_um) for axis in self))


def en_face(geometry: Geometry, width: int, depth: int) -> EnFace | None:
    """Lay out a raster. Other patterns, and rasters of unknown size, give ``None``."""
    _, lateral_um, bscan_um = geometry.spacing
    if geometry.pattern != "raster" or min(width, depth) < 2 or lateral_um is None:
        return None
    if geometry.bscan_positions_um is not None:
        positions_um = np.abs(
            np.subtract(geometry.bscan_positions_um, geometry.bscan_positions_um[0])
        )
    elif bscan_um is not None:
        positions_um = np.arange(depth) * float(bscan_um)
    else:
        return None
    if np.any(np.diff(positions_um) < 0) or positions_um[-1] == 0:
        return None
    return EnFace(Axis.around(np.arange(width) * float(lateral_um)), Axis.around(positions_um))


def is_line(geometry: Geometry, depth: int) -> bool:
    """Whether a scan is one straight B-scan."""
    return depth == 1 and geometry.pattern in ("line", "raster")


def any_grid(geometry: Geometry, width: int, depth: int) -> EnFace:
    """A raster's own grid. Any other scan is laid out as strips, at a nominal width if need be."""
    if grid := en_face(geometry, width, depth):
        return grid
    step_um = geometry.spacing.lateral_um or NOMINAL_SIDE_UM / width
    ascans, bscans = np.arange(width) * float(step_um), np.arange(depth) * STRIP_UM
    return EnFace(
        Axis(ascans, ascans - step_um / 2, ascans + step_um / 2),
        Axis(bscans, bscans - STRIP_UM / 2, bscans + STRIP_UM / 2),
    )

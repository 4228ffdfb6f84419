"""The patch of fundus that each A-scan stands for."""

from typing import NamedTuple

import numpy as np

from monai_ext.geometry import Geometry

# A B-scan stands for the retina up to halfway to its neighbour, but across a gap no further than
# this or the usual step, whichever is larger.
MAX_REACH_UM = 250.0


class Axis(NamedTuple):
    """Centres and extents of the N samples along one axis, ascending from sample 0 at 0 µm."""

    centres_um: np.ndarray
    starts_um: np.ndarray
    ends_um: np.ndarray

    @classmethod
    def around(cls, centres_um: np.ndarray) -> "Axis":
        """Share the axis among at least two ascending positions."""
        steps = np.diff(centres_um)
        reach = np.minimum(steps / 2, max(MAX_REACH_UM, np.median(steps)))
        before, after = np.r_[reach[0], reach], np.r_[reach, reach[-1]]
        return cls(centres_um, centres_um - before, centres_um + after)

    @property
    def widths_um(self) -> np.ndarray:
        """The length that each sample stands for."""
        return self.ends_um - self.starts_um

    def position_um(self, index: float) -> float:
        """Where a fractional index lies."""
        return float(np.interp(index, np.arange(len(self.centres_um)), self.centres_um))

    def index_at(self, position_um: float) -> float:
        """The fractional index at a position."""
        return float(np.interp(position_um, self.centres_um, np.arange(len(self.centres_um))))

    def overlap_um(self, edges_um: np.ndarray) -> np.ndarray:
        """The length that each sample shares with each of M adjoining intervals, ``(N, M)``."""
        starts = np.maximum(self.starts_um[:, None], edges_um[:-1])
        ends = np.minimum(self.ends_um[:, None], edges_um[1:])
        return np.maximum(ends - starts, 0).astype(np.float32)


class EnFace(NamedTuple):
    """A raster seen from the front. Maps on it are ``(W, D)``."""

    ascans: Axis
    bscans: Axis

    @property
    def areas_um2(self) -> np.ndarray:
        """The area that each column stands for, ``(W, D)``."""
        return np.outer(self.ascans.widths_um, self.bscans.widths_um)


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

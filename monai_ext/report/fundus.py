"""Maps as seen in a fundus picture, under the ETDRS grid.

A view's x grows with the A-scan and its y down the page, from the fovea or else the scan's centre.
Superior is at the top where that end is known; otherwise the first B-scan is.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from monai_ext.measurements import etdrs
from monai_ext.measurements.en_face import Axis, EnFace
from monai_ext.measurements.summary import Measurements
from monai_ext.report.colours import ColourScale, paint_labels
from monai_ext.report.embedding import embed_picture

MAP_PIXELS = 320
# Doubt is shown by dots of this size and spacing, as no colour is free on every scale.
DOT_PIXELS, DOT_SPACING_PIXELS = 2, 5
RING_RADII_UM = tuple(500 * diameter_mm for diameter_mm in etdrs.DIAMETERS_MM)
LABEL_RADII_UM = {"central": 0, "inner": 1000, "outer": 2250}


class FieldLabel(NamedTuple):
    """A number in an ETDRS field. `partial` if the scan covers only part of the field."""

    x_um: float
    y_um: float
    value_um: float | None
    partial: bool


class FundusMap(NamedTuple):
    """A map that fills `FundusView.box_um`, with the numbers to write on it."""

    title: str
    picture: str
    scale: ColourScale
    labels: list[FieldLabel]


@dataclass(frozen=True)
class FundusView:
    """How one raster is laid on the page.

    Attributes:
        grid: The measured grid or, if the spacing is unknown, a square that is not to scale.
    """

    measurements: Measurements
    grid: EnFace

    @classmethod
    def of(cls, measurements: Measurements) -> FundusView | None:
        """The view of a raster. Other patterns and single B-scans have none."""
        _, width, count = measurements.shape
        if measurements.geometry.pattern != "raster" or min(width, count) < 2:
            return None
        square = EnFace(*(Axis.around(np.linspace(0, 1000, size)) for size in (width, count)))
        return cls(measurements, measurements.grid or square)

    @property
    def _down(self) -> int:
        return -1 if self.measurements.geometry.first_bscan == "inferior" else 1

    @property
    def _origin_um(self) -> list[float]:
        if fovea := self.measurements.fovea:
            return self.grid.position_um(*fovea[:2]).tolist()
        return [float(axis.centres_um[-1]) / 2 for axis in self.grid]

    @property
    def ascans_um(self) -> np.ndarray:
        """The x of each A-scan."""
        return self.grid.ascans.centres_um - self._origin_um[0]

    @property
    def bscans_um(self) -> np.ndarray:
        """The y of each B-scan."""
        return self._down * (self.grid.bscans.centres_um - self._origin_um[1])

    @property
    def box_um(self) -> tuple[float, float, float, float]:
        """The scanned rectangle's left, top, width and height."""
        (left, right), (first, last) = (
            (float(axis.starts_um[0]) - origin, float(axis.ends_um[-1]) - origin)
            for axis, origin in zip(self.grid, self._origin_um, strict=True)
        )
        return left, min(self._down * first, self._down * last), right - left, last - first

    @property
    def rings_um(self) -> tuple[int, ...]:
        """The radii of the ETDRS circles, if the grid could be placed."""
        return RING_RADII_UM if self.measurements.has_fields else ()

    @property
    def reach_um(self) -> float:
        """Half the side of the smallest square on the origin that holds the scan and the grid."""
        left, top, width, height = self.box_um
        return max(-left, -top, left + width, top + height, *self.rings_um)

    @property
    def directions(self) -> dict[str, tuple[int, int]]:
        """Where on the page each of `etdrs.SIDES` lies."""
        down = self._down
        return dict(zip(etdrs.SIDES, [(-1, 0), (1, 0), (0, -down), (0, down)], strict=True))

    @property
    def compass(self) -> dict[str, tuple[int, int]]:
        """The initial and direction of each side that has a known anatomical name."""
        names = etdrs.side_names(self.measurements.geometry)
        return {name[0].upper(): self.directions[side] for side, name in names.items()}

    @cached_property
    def doubt(self) -> str | None:
        """Dots over the doubtful columns, to lay on any map."""
        doubtful = self.measurements.quality.doubtful
        if not doubtful.any():
            return None
        in_dot = np.arange(MAP_PIXELS) % DOT_SPACING_PIXELS < DOT_PIXELS
        dots = (self._on_page(doubtful.astype(np.float32)) >= 0.5) & in_dot & in_dot[:, None]
        return embed_picture(paint_labels(dots.astype(np.uint8), [(0, 0, 0)]), "png")

    def _on_page(self, values: np.ndarray) -> np.ndarray:
        return _resample(_resample(values, self.grid.ascans).T, self.grid.bscans)[:: self._down]

    def draw(
        self,
        title: str,
        values_um: np.ndarray,
        scale: ColourScale,
        labels: list[FieldLabel] | None = None,
    ) -> FundusMap:
        """Paint a map ``(W, D)``, leaving out NaN."""
        picture = embed_picture(scale.paint(self._on_page(values_um)), "png", compress_level=3)
        return FundusMap(title, picture, scale, labels or [])

    def labels(
        self, values_um: Mapping[str, float | None], coverage: Mapping[str, float | None]
    ) -> list[FieldLabel]:
        """Place each field's value. A field without a name gets none."""
        if not self.measurements.has_fields:
            return []
        names, labels = etdrs.sector_names(self.measurements.geometry), []
        for (ring, side), name in zip(etdrs.SECTORS, names, strict=True):
            x, y = np.multiply(self.directions[side] if side else (0, 0), LABEL_RADII_UM[ring])
            value_um, share = (values_um[name], coverage[name]) if name else (None, None)
            labels.append(FieldLabel(x, y, value_um, (share or 0) < etdrs.FULL_COVERAGE))
        return labels

    def draw_thickness(self, layer: str, scale: ColourScale) -> FundusMap:
        """Paint one of `Measurements.thickness_maps_um` with its ETDRS means."""
        measured = self.measurements
        labels = self.labels(measured.etdrs_thickness_um[layer], measured.etdrs_coverage)
        return self.draw(layer, measured.thickness_maps_um[layer], scale, labels)

    def draw_lesion(self, lesion: str, scale: ColourScale) -> FundusMap:
        """Paint one of `Measurements.lesion_maps_um`. Unseen retina is not shown as dry."""
        heights_um = self.measurements.lesion_maps_um[lesion]
        known = self.measurements.quality.seen | (heights_um > 0)
        return self.draw(lesion, np.where(known, heights_um, np.nan), scale)


def _resample(values: np.ndarray, axis: Axis) -> np.ndarray:
    """Interpolate the first axis onto evenly spaced pixels, leaving NaN and gaps as NaN."""
    edges_um = np.linspace(axis.starts_um[0], axis.ends_um[-1], MAP_PIXELS + 1)
    pixels_um = (edges_um[:-1] + edges_um[1:]) / 2
    index = np.interp(pixels_um, axis.centres_um, range(len(values)))
    before, after = values[np.floor(index).astype(int)], values[np.ceil(index).astype(int)]
    smooth = before + (index % 1)[:, None] * (after - before)
    nearest = index.round().astype(int)
    smooth = np.where(np.isnan(smooth), values[nearest], smooth)
    beyond_um = np.maximum(axis.starts_um[nearest] - pixels_um, pixels_um - axis.ends_um[nearest])
    smooth[beyond_um > 1e-6] = np.nan  # A pixel on the border between two samples is no gap.
    return smooth

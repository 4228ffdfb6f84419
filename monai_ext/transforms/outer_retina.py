"""Postprocessing that makes BM, the RPE and the lesions around them tell one story."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config.type_definitions import KeysCollection
from monai.transforms.transform import MapTransform
from scipy.ndimage import binary_propagation
from torch import Tensor

from monai_ext.elevations import (
    ALONG_BSCAN,
    PED_LIFT_UM,
    PLAIN_LIFT_UM,
    RPE_THICKNESS_UM,
    ped_columns,
)
from monai_ext.errors import InputError
from monai_ext.membrane import bridge_spread, fit_membrane, join_bscans
from monai_ext.schemes import LabelScheme
from monai_ext.topology import order_boundaries

# From the first spread to the second, these give way to a bridge between their sure columns. The
# others are no better for it, as they do rise and fall steeply around cysts and PEDs.
BRIDGED, LOST_SPREAD_UM = ("ILM", "ELM", "IS/OS"), (45.0, 90.0)
# Pixels with less probability of any lesion cannot become one, even after resizing.
LEAST_PROBABILITY = 0.1
# A column is elevated if its drusen and PED pixels add up to this height.
SMALLEST_ELEVATION_UM = 8.0
# An elevation in which the RPE nowhere stands this far off BM is a mere unevenness.
LOWEST_SUMMIT_UM = 25.0


class SettleOuterRetinad(MapTransform):
    """Stiffen BM, give each lesion the class that its place permits, and part drusen from PED.

    It takes and returns what `DecodePredictiond` gives, and skips whatever the scheme lacks.
    The probabilities are changed in place, as a copy would be large.

    Args:
        spacing_um: Of the working grid.
        thresholds: The probability from which a pixel is of a class, if not a half.
    """

    def __init__(
        self,
        keys: KeysCollection,
        scheme: LabelScheme,
        spacing_um: Sequence[float],
        thresholds: Mapping[str, float] | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.scheme = scheme
        self.spacing_um = tuple(spacing_um)
        by_class = [(thresholds or {}).get(name, 0.5) for name in scheme.lesions]
        if not all(LEAST_PROBABILITY < threshold < 1 for threshold in by_class):
            raise InputError(f"thresholds must lie between {LEAST_PROBABILITY} and 1: {thresholds}")
        self.logit_offsets = torch.tensor([0.5, *by_class]).logit()

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        settled = dict(data)
        for key in self.key_iterator(data):
            rows = data[f"{key}_rows"].movedim(-1, 0).float().clone()
            if "BM" in self.scheme.boundaries and f"{key}_spread" in data:
                spread = data[f"{key}_spread"].movedim(-1, 0).clone()
                self._steady(rows.numpy(), spread.numpy())
                settled[f"{key}_spread"] = spread.movedim(0, -1)
            rows = order_boundaries(rows)
            if self.scheme.lesions:
                self._settle_lesions(data[key].movedim(-1, 0), rows)
            settled[f"{key}_rows"] = rows.movedim(0, -1)
        return settled

    def _steady(self, rows: np.ndarray, spread: np.ndarray) -> None:
        """Fit BM, and bridge the boundaries that are lost, in place in ``(D, S, w)``."""
        names, columns = list(self.scheme.boundaries), np.arange(rows.shape[2])
        index = names.index("BM")
        found, unsure = rows[:, index].copy(), spread[:, index]
        curves = fit_membrane(found, unsure, self.spacing_um)
        rows[:, index] = join_bscans(curves, unsure, self.spacing_um)
        if "OB-RPE" in names:
            # Under a PED, BM is as sure as the bridge. At the disc there is none to be sure of.
            hidden = (curves - rows[:, names.index("OB-RPE")]) * self.spacing_um[0] >= PED_LIFT_UM
            bridged = bridge_spread(curves, found, unsure, self.spacing_um)
            np.minimum(unsure, bridged, out=unsure, where=hidden)
        doubt = np.interp(spread * self.spacing_um[0], LOST_SPREAD_UM, (0, 1))
        lost = doubt.any(axis=2) & ~doubt.all(axis=2) & np.isin(self.scheme.boundaries, BRIDGED)
        for bscan, boundary in np.argwhere(lost):
            line, membrane, weights = (
                rows[bscan, boundary],
                rows[bscan, index],
                doubt[bscan, boundary],
            )
            heights = np.interp(columns, columns[weights == 0], (membrane - line)[weights == 0])
            line += weights * (membrane - heights - line)

    def _labels(self, coarse: str) -> list[int]:
        return [plane + 1 for plane in self.scheme.planes_in(coarse)]

    def _settle_lesions(self, lesions: Tensor, rows: Tensor) -> None:
        """Settle probabilities ``(D, 1 + K, h, w)``, working only on the few that matter."""
        count, classes, height, width = lesions.shape
        bscan, row, column = _possible_lesions(lesions[:, 0])
        planes = torch.arange(classes)[:, None] * (height * width)
        places = planes + ((bscan * classes * height + row) * width + column)
        chances, ascan = lesions.take(places).float(), bscan * width + column
        below = [line.flatten().take(ascan) <= row for line in rows.unbind(dim=1)]
        permitted = torch.stack(
            [below[top] & ~below[bottom] for top, bottom in self.scheme.lesion_regions]
        )
        for labels in filter(None, map(self._labels, ("fluid", "elevation"))):
            # A pool that is surely fluid must not vanish for being half IRF and half SRF.
            own = chances[labels]
            _, best = (own + permitted[np.subtract(labels, 1)]).max(dim=0, keepdim=True)
            chances[labels] = torch.zeros_like(own).scatter_(0, best, own.sum(0, keepdim=True))
        chances = chances.logit_(1e-4).sub_(self.logit_offsets[:, None]).sigmoid_()
        sub_rpe = self._labels("RPE elevation")
        if parted := len(sub_rpe) > 1:
            raised = ascan[chances[sub_rpe].sum(dim=0) > 0.5]
            heights = raised.bincount(minlength=count * width).view(count, width)
            chances[sub_rpe] = 0
        lesions.put_(places, chances.to(lesions.dtype))
        if parted:
            marked = heights * self.spacing_um[0] >= SMALLEST_ELEVATION_UM
            self._fill_elevations(lesions, rows, marked)

    def _fill_elevations(self, lesions: Tensor, rows: Tensor, marked: Tensor) -> None:
        """In the `marked` columns ``(D, w)``, fill the region of the class that the rule gives."""
        axial_um, lateral_um = self.spacing_um
        ped, drusen = self._labels("RPE elevation")
        regions = {label: self.scheme.lesion_regions[label - 1] for label in (ped, drusen)}
        outer, membrane = rows[:, regions[ped][0]], rows[:, regions[ped][1]]
        # The RPE's two surfaces rise together.
        deepest = rows[:, regions[drusen][0]] + RPE_THICKNESS_UM[1] / axial_um
        outer[marked] = torch.minimum(outer, deepest)[marked]
        # In a shadow the network may see no lesion, while the RPE runs on above BM.
        lift_um = ((membrane - outer) * axial_um).numpy()
        lifted = marked.numpy() | (lift_um >= PLAIN_LIFT_UM)
        summits = marked.numpy() & (lift_um >= LOWEST_SUMMIT_UM)
        elevated = binary_propagation(summits, ALONG_BSCAN, mask=lifted)
        detached = ped_columns(lift_um * elevated, lateral_um)
        depth = torch.arange(lesions.shape[2])
        for label, columns in ((ped, detached), (drusen, elevated & ~detached)):
            bscan, column = torch.from_numpy(columns).nonzero(as_tuple=True)
            top, bottom = (rows[bscan, index, column, None] for index in regions[label])
            # With a row to spare, which confinement on the scan's own grid trims exactly.
            filled = (depth >= top - 1) & (depth < bottom + 1)
            lesions[bscan, label, :, column] = filled.to(lesions.dtype)


def _possible_lesions(background: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The B-scan, row and column of each pixel of ``(D, h, w)`` that may become a lesion."""
    bscan, row = (background.amin(dim=2) < 1 - LEAST_PROBABILITY).nonzero(as_tuple=True)
    line, column = (background[bscan, row] < 1 - LEAST_PROBABILITY).nonzero(as_tuple=True)
    return bscan[line], row[line], column

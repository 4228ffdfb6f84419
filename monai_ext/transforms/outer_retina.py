"""Postprocessing that makes BM, the RPE and the lesions around them tell one story."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config.type_definitions import KeysCollection
from monai.transforms.transform import MapTransform
from torch import Tensor

from monai_ext.elevations import ped_columns
from monai_ext.membrane import fit_membrane, join_bscans
from monai_ext.schemes import COARSE_LABELS, LabelScheme
from monai_ext.topology import order_boundaries

# Pixels with less probability of any lesion cannot become one, even after resizing.
LEAST_PROBABILITY = 0.1
# A column is elevated if its drusen and PED pixels add up to this height.
SMALLEST_ELEVATION_UM = 8.0


class SettleOuterRetinad(MapTransform):
    """Stiffen BM, give each lesion the class that its place permits, and part drusen from PED.

    It takes and returns what `DecodePredictiond` gives, and skips whatever the scheme lacks.

    Args:
        spacing_um: Of the working grid.
    """

    def __init__(
        self,
        keys: KeysCollection,
        scheme: LabelScheme,
        spacing_um: Sequence[float],
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.scheme = scheme
        self.spacing_um = tuple(spacing_um)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        settled = dict(data)
        for key in self.key_iterator(data):
            rows = data[f"{key}_rows"].movedim(-1, 0).float().clone()
            if "BM" in self.scheme.boundaries and f"{key}_spread" in data:
                index = self.scheme.boundaries.index("BM")
                spread = data[f"{key}_spread"][index].T.numpy()
                curves = fit_membrane(rows[:, index].numpy(), spread, self.spacing_um)
                rows[:, index] = torch.from_numpy(join_bscans(curves, spread, self.spacing_um))
            rows = order_boundaries(rows)
            self._settle_lesions(data[key].movedim(-1, 0), rows)
            settled[f"{key}_rows"] = rows.movedim(0, -1)
        return settled

    def _labels(self, coarse: str) -> list[int]:
        return [self.scheme.lesion_labels[name] for name in self.scheme.classes_in(coarse)]

    def _settle_lesions(self, lesions: Tensor, rows: Tensor) -> None:
        """Change probabilities ``(D, 1 + K, h, w)`` in place, as a copy would be large."""
        families = [
            labels for name in ("fluid", "elevation") if len(labels := self._labels(name)) > 1
        ]
        if not families:
            return
        bscan, row, column = (lesions[:, 0] < 1 - LEAST_PROBABILITY).nonzero(as_tuple=True)
        chances = lesions[bscan, :, row, column].float()
        tops, bottoms = rows[bscan, :, column].T[torch.tensor(self.scheme.lesion_regions).T]
        permitted = ((tops <= row) & (row < bottoms)).T
        for labels in families:
            # A pool that is surely fluid must not vanish for being half IRF and half SRF.
            own = chances[:, labels]
            best = (own + permitted[:, np.subtract(labels, 1)]).argmax(dim=1, keepdim=True)
            chances[:, labels] = torch.zeros_like(own).scatter(1, best, own.sum(1, keepdim=True))
        lesions[bscan, :, row, column] = chances.to(lesions.dtype)
        if len(labels := self._labels("RPE elevation")) == len(COARSE_LABELS["RPE elevation"]):
            heights = torch.zeros(len(rows), rows.shape[2])
            heights.index_put_((bscan, column), (chances[:, labels].sum(dim=1) > 0.5).float(), True)
            lesions[bscan, labels[0], row, column] = lesions[bscan, labels[1], row, column] = 0
            self._fill_elevations(
                lesions, rows, heights * self.spacing_um[0] >= SMALLEST_ELEVATION_UM
            )

    def _fill_elevations(self, lesions: Tensor, rows: Tensor, elevated: Tensor) -> None:
        """In each elevated column ``(D, w)``, fill the region of the class that the rule gives."""
        ped, drusen = self._labels("RPE elevation")
        top, bottom = self.scheme.lesion_regions[ped - 1]
        lift_um = (rows[:, bottom] - rows[:, top]) * self.spacing_um[0] * elevated
        detached = torch.from_numpy(ped_columns(lift_um.numpy(), self.spacing_um[1]))
        depth = torch.arange(lesions.shape[2])
        for label, columns in ((ped, elevated & detached), (drusen, elevated & ~detached)):
            bscan, column = columns.nonzero(as_tuple=True)
            top, bottom = (
                rows[bscan, i, column, None] for i in self.scheme.lesion_regions[label - 1]
            )
            # With a row to spare, which confinement on the scan's own grid trims exactly.
            filled = (depth >= top - 1) & (depth < bottom + 1)
            lesions[bscan, label, :, column] = filled.to(lesions.dtype)

"""Postprocessing that decides first whether a voxel is fluid, and then of which kind."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from monai.config.type_definitions import KeysCollection
from monai.transforms.transform import MapTransform

from monai_ext.schemes import LabelScheme


class UniteFluidd(MapTransform):
    """Give each voxel's whole probability of fluid to the likelier of IRF and SRF.

    Otherwise a pool that is surely fluid would vanish for being half of each. It takes and returns
    what `DecodePredictiond` gives, in place, and does nothing unless the scheme has both classes.
    """

    def __init__(
        self, keys: KeysCollection, scheme: LabelScheme, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.labels = [plane + 1 for plane in scheme.planes_in("fluid")]

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        for key in self.key_iterator(data) if len(self.labels) == 2 else ():
            for irf, srf in zip(*(data[key][k].unbind(-1) for k in self.labels), strict=True):
                fluid, subretinal = irf + srf, srf > irf
                torch.mul(fluid, subretinal, out=srf)
                torch.sub(fluid, srf, out=irf)
        return dict(data)

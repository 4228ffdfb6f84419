"""Postprocessing for a model that finds IRF and SRF without any layers to confine them."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.config.type_definitions import KeysCollection
from monai.transforms.transform import MapTransform
from scipy import ndimage

from monai_ext.schemes import LabelScheme
from monai_ext.transforms.working_grid import plain

# In a macular scan the optic disc lies within this share of the width from either side.
SIDE_SHARE = 0.15
# Over patches of these rows and columns, the RPE of a working image is brighter than this.
RPE_PATCH, DIMMEST_RPE = (3, 5), 0.4


class SettleFluidd(MapTransform):
    """Decide first whether a voxel is fluid and then of which kind, and clear the optic disc.

    A pool that is surely fluid must not vanish for being half IRF and half SRF. This takes and
    returns what `DecodePredictiond` gives, in place, and does nothing unless the scheme has both.

    Args:
        threshold: The probability from which a voxel is fluid.
        image_key: The working image.
    """

    def __init__(
        self,
        keys: KeysCollection,
        scheme: LabelScheme,
        *,
        threshold: float = 0.5,
        image_key: str = "image",
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.labels = [plane + 1 for plane in scheme.planes_in("fluid")]
        self.odds = threshold / (1 - threshold)
        self.image_key = image_key

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        for key in self.key_iterator(data) if len(self.labels) == 2 else ():
            planes = [data[key][label] for label in (0, *self.labels)]
            for background, irf, srf in zip(*(plane.unbind(-1) for plane in planes), strict=True):
                given, subretinal = irf + srf, srf > irf
                fluid = given / (given + self.odds * (1 - given))
                background += given - fluid
                torch.mul(fluid, subretinal, out=srf)
                torch.sub(fluid, srf, out=irf)
            image = plain(data[self.image_key])[0].cpu().numpy()
            if side := round(SIDE_SHARE * image.shape[1]):
                for inwards in (np.s_[:, :side], np.s_[:, : -side - 1 : -1]):
                    background, irf, srf = (plane.numpy()[inwards] for plane in planes)
                    disc = _pools_without_rpe(irf + srf > 0.5, image[inwards])
                    background[disc] += irf[disc] + srf[disc]
                    irf[disc] = srf[disc] = 0
        return dict(data)


def _pools_without_rpe(fluid: np.ndarray, image: np.ndarray) -> np.ndarray:
    """The pools that have nothing bright under them, and that end before the last column.

    At the disc, the shadows of vessels and the steep walls of the cup are as dark as a cyst.
    """
    bscans, cleared = np.flatnonzero(fluid.any(axis=(0, 1))), np.zeros_like(fluid)
    if len(bscans):
        pools = ndimage.label(fluid)[0][..., bscans]
        smooth = ndimage.uniform_filter(image[..., bscans], RPE_PATCH, axes=(0, 1))
        brightest_below = np.maximum.accumulate(smooth[::-1])[::-1]
        numbers = np.setdiff1d(pools[pools > 0], pools[:, -1])
        dark = ndimage.mean(brightest_below, pools, numbers) < DIMMEST_RPE
        cleared[..., bscans] = np.isin(pools, numbers[dark])
    return cleared

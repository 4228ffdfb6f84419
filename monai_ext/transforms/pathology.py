"""What the transforms that paint disease into graded B-scans share.

Graded sets hold few eyes with tall cysts or a lifted retina, and boundaries fail there first.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from monai.config.type_definitions import KeysCollection

from monai_ext.schemes import LabelScheme
from monai_ext.transforms.canvas import Canvas
from monai_ext.transforms.sample import SAMPLE_KEYS, RandSampleTransformd, Sample

DEFAULT_SPACING_UM = (3.87, 22.66)
# Painting needs these boundaries, over this width and in this share of the columns within it.
NEEDED_BOUNDARIES = ("ILM", "IPL/INL", "OPL/ONL", "IS/OS", "IB-RPE", "BM")
NARROWEST_WINDOW_UM, LEAST_GRADED_SHARE = 725.0, 0.9
THICKENING_RADIUS_UM = (340.0, 2700.0)
# Ranges of the logarithm of a layer's change.
NERVE_FIBRE_CHANGE, LAYER_CHANGE = (-0.5, 1.1), (-0.6, 0.0, 0.5)


class RandPathologyd(RandSampleTransformd):
    """Edits the stretch of columns in which the boundaries are graded, or does nothing.

    Args:
        spacing_um: Of the sample's rows and columns.
    """

    def __init__(
        self,
        keys: KeysCollection = SAMPLE_KEYS,
        *,
        scheme: LabelScheme,
        prob: float,
        spacing_um: Sequence[float] = DEFAULT_SPACING_UM,
    ) -> None:
        super().__init__(keys, prob=prob)
        self.scheme = scheme
        self.spacing_um = spacing_um

    def _change(self, sample: Sample) -> None:
        names = list(self.scheme.boundaries)
        if not set(NEEDED_BOUNDARIES) <= set(names):
            return
        graded = np.isfinite(sample.rows[[names.index(n) for n in NEEDED_BOUNDARIES]]).all(axis=0)
        columns = np.flatnonzero(graded)
        if len(columns) * self.spacing_um[1] < NARROWEST_WINDOW_UM:
            return
        if len(columns) >= LEAST_GRADED_SHARE * np.ptp(columns):
            canvas = Canvas(sample, graded, self.scheme, self.spacing_um, self.R)
            self._edit(canvas)
            canvas.finish()

    @abstractmethod
    def _edit(self, canvas: Canvas) -> None:
        """Paint, and move the boundaries."""


class RandLayerThicknessd(RandPathologyd):
    """Thicken or thin each layer locally, the nerve fibres most, as eyes differ."""

    def _edit(self, canvas: Canvas) -> None:
        thickness = canvas.thickness()
        for name, layer in thickness.items():
            fibres = name == "ILM"
            change = (
                self.R.uniform(*NERVE_FIBRE_CHANGE) if fibres else self.R.triangular(*LAYER_CHANGE)
            )
            radius = self.R.uniform(*THICKENING_RADIUS_UM)
            if name != "OB-RPE":
                layer *= np.exp(change * canvas.bump(canvas.random_position(), radius))
        canvas.restack(thickness)

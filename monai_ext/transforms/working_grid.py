"""Between a scan's own grid and the working grid on which networks run."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.transforms.transform import Transform
from torch import Tensor
from torch.nn import functional

from monai_ext.geometry import rescale_coordinates
from monai_ext.margins import remove_margins
from monai_ext.schemes import LabelScheme
from monai_ext.topology import confine_lesion_map, order_boundaries
from monai_ext.volume import Scan, Segmentation

# These size the working grid of a scan without spacing. No measurement ever uses them.
USUAL_FIELD_UM = (1920.0, 6000.0)
USUAL_ROW_UM = 3.87
USUAL_TISSUE_SHARE = 0.19
SMALLEST_SIDE = 16
# These quantiles of a B-scan, its background and its brightest tissue, go to these grey levels.
LEVEL_QUANTILES = (0.2, 0.997)
WORKING_LEVELS = (12, 230)
SMALLEST_CONTRAST = 24
# A patch that is brighter than this on average, at the working levels, is tissue.
TISSUE_LEVEL = 80


class Prediction(NamedTuple):
    """A network's output on the working grid.

    Attributes:
        lesions: ``(D, K, h, w)`` probabilities of mutually exclusive classes.
        rows: ``(D, S, w)`` boundaries, or ``None`` from a lesion-only model.
        spread: ``(D, S, w)`` standard deviation of each boundary's distribution, in rows.
    """

    lesions: Tensor
    rows: Tensor | None = None
    spread: Tensor | None = None


def resize_bscans(bscans: Tensor, size: Sequence[int]) -> Tensor:
    """Resize ``(N, C, H, W)`` bilinearly, averaging when shrinking."""
    return functional.interpolate(bscans, size=tuple(size), mode="bilinear", antialias=True)


def normalise_levels(bscan: np.ndarray) -> np.ndarray:
    """Give a uint8 B-scan the working contrast, whatever the device's and the scan's brightness."""
    counts = np.bincount(bscan[::2, ::2].ravel(), minlength=256)
    counts[0] = 0  # Margins and padding.
    cumulative = counts.cumsum()
    low, high = np.searchsorted(cumulative, np.multiply(LEVEL_QUANTILES, cumulative[-1]))
    gain = (WORKING_LEVELS[1] - WORKING_LEVELS[0]) / max(high - low, SMALLEST_CONTRAST)
    table = ((np.arange(256) - low) * gain + WORKING_LEVELS[0]).round().clip(0, 255)
    return table.astype(np.uint8).take(bscan)


def _resample(bscan: np.ndarray, size: Sequence[int]) -> np.ndarray:
    cleared = torch.from_numpy(np.require(remove_margins(bscan), requirements=["C", "W"]))
    return normalise_levels(resize_bscans(cleared[None, None], size)[0, 0].numpy())


def likely_depth_um(image: np.ndarray) -> float:
    """The usual depth of a scan ``(H, W, D)``, or less if it is short and cropped to the retina."""
    coarse = _resample(image[..., image.shape[2] // 2], (124, 32))
    share = max(float(np.median((coarse > TISSUE_LEVEL).mean(axis=0))), USUAL_TISSUE_SHARE)
    # The share grows more slowly than the magnification, as cropping also removes background.
    cropped_um = USUAL_FIELD_UM[0] * (USUAL_TISSUE_SHARE / share) ** 1.5
    return min(max(cropped_um, len(image) * USUAL_ROW_UM), USUAL_FIELD_UM[0])


class ToWorkingGrid(Transform):
    """Resample and normalise each B-scan on its own, giving uint8 ``(D, h, w)``.

    Args:
        spacing_um: The network's axial and lateral spacing.
    """

    def __init__(self, spacing_um: Sequence[float]) -> None:
        self.spacing_um = tuple(spacing_um)

    def __call__(self, scan: Scan) -> Tensor:
        height, width, depth = scan.image.shape
        axial_um, lateral_um, _ = scan.geometry.spacing
        field_um = (
            height * axial_um if axial_um else likely_depth_um(scan.image),
            width * lateral_um if lateral_um else USUAL_FIELD_UM[1],
        )
        size = np.rint(np.divide(field_um, self.spacing_um)).astype(int).clip(SMALLEST_SIDE)
        image = np.empty((depth, *size), dtype=np.uint8)
        for index, bscan in enumerate(scan.image.transpose(2, 0, 1)):
            image[index] = _resample(bscan, size.tolist())
        return torch.from_numpy(image)


class ToWorkingGridd(Transform):
    """Dictionary version of `ToWorkingGrid`, from ``"scan"`` to ``"image"``."""

    def __init__(self, spacing_um: Sequence[float]) -> None:
        self.transform = ToWorkingGrid(spacing_um)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, "image": self.transform(data["scan"])}


class ToSourceGridd(Transform):
    """Make ``"segmentation"`` from ``"pred"``, applying the topology on the grid of ``"scan"``.

    Args:
        confine_lesions: False for comparators that have no topology engine.
    """

    def __init__(self, scheme: LabelScheme, *, confine_lesions: bool = True) -> None:
        self.scheme = scheme
        self.confine_lesions = confine_lesions

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        height, width, _ = data["scan"].image.shape
        prediction: Prediction = data["pred"]
        lesions = _lesion_map(prediction.lesions, height, width)
        if prediction.rows is None or prediction.spread is None:
            return {**data, "segmentation": Segmentation(self.scheme, lesions)}
        scale = height / prediction.lesions.shape[2]
        rows, spread = (
            functional.interpolate(values, size=width, mode="linear")
            for values in (prediction.rows, prediction.spread)
        )
        rows = order_boundaries(rescale_coordinates(rows, scale).clamp(0, height - 1))
        source_rows = rows.permute(1, 2, 0).contiguous().numpy()
        if self.confine_lesions:
            lesions = confine_lesion_map(lesions, source_rows, self.scheme)
        uncertainty = (spread * scale).permute(1, 2, 0).contiguous().numpy()
        return {
            **data,
            "segmentation": Segmentation(self.scheme, lesions, source_rows, uncertainty),
        }


def _lesion_map(probabilities: Tensor, height: int, width: int) -> np.ndarray:
    """Threshold probabilities after resizing them, as ``(H, W, D)`` labels."""
    labels = torch.zeros((len(probabilities), height, width), dtype=torch.uint8)
    # Interpolation cannot pass one half where no sample does.
    for bscan, lesion in (probabilities.amax(dim=(2, 3)) > 0.5).nonzero().tolist():
        resized = resize_bscans(probabilities[None, None, bscan, lesion].float(), (height, width))
        labels[bscan].masked_fill_(resized[0, 0] > 0.5, lesion + 1)
    return labels.numpy().transpose(1, 2, 0)

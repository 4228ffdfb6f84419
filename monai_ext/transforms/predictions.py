"""Postprocessing: from an inferer's output to a label map and boundaries on the scan's own grid.

Boundaries travel beside their key: those of ``"pred"`` are ``"pred_rows"`` ``(S, w, D)``, and their
standard deviations ``"pred_spread"``. A lesion-only model has neither.
"""

import math
from collections.abc import Hashable, Mapping
from typing import Any, TypedDict

import numpy as np
import torch
from monai.config.type_definitions import KeysCollection
from monai.data.meta_tensor import MetaTensor
from monai.transforms.transform import MapTransform
from torch import Tensor
from torch.nn import functional

from monai_ext.errors import InputError
from monai_ext.geometry import rescale_coordinates
from monai_ext.layer_maps import confine_lesion_map, layer_map
from monai_ext.schemes import LabelScheme
from monai_ext.topology import order_boundaries
from monai_ext.transforms.working_grid import plain, source_grid
from monai_ext.volume import Segmentation


class Prediction(TypedDict):
    """What an inferer of boundaries returns, on the working grid.

    Attributes:
        lesions: ``(N, 1 + K, h, w, D)`` probabilities of exclusive classes, the background first.
        rows: ``(N, S, w, D)`` boundaries, not yet ordered.
        spread: ``(N, S, w, D)`` standard deviation of each boundary's distribution, in rows.
    """

    lesions: Tensor
    rows: Tensor
    spread: Tensor


def batch_prediction(*parts: Tensor, volumes: int) -> Prediction:
    """The lesions, rows and spread of ``N × D`` B-scans, as views that keep them contiguous."""
    lesions, rows, spread = (part.unflatten(0, (volumes, -1)).movedim(1, -1) for part in parts)
    return Prediction(lesions=lesions, rows=rows, spread=spread)


class DecodePredictiond(MapTransform):
    """Leave lesion probabilities ``(1 + K, h, w, D)`` under each key, and boundaries beside it.

    It takes one item of a `Prediction`, or what a MONAI inferer makes of a network's own output:
    the logits of a lesion-only model, or the spatial factors of SD-RetinaNet.
    """

    def __init__(
        self, keys: KeysCollection, scheme: LabelScheme, allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.scheme = scheme

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        decoded = dict(data)
        for key in self.key_iterator(data):
            parts = data[key] if isinstance(data[key], Mapping) else self._decode(data[key])
            for name, part in parts.items():
                decoded[key if name == "lesions" else f"{key}_{name}"] = plain(part).cpu()
        return decoded

    def _decode(self, output: Tensor) -> dict[str, Tensor]:
        output = _checked(output, len(self.scheme.channel_names), "the network's output")
        if not self.scheme.boundaries:
            return {"lesions": output.movedim(-1, 1).float().softmax(dim=0).movedim(1, -1)}
        count = len(self.scheme.boundaries)
        # A lesion's pixels count to the layer above them, or else to the first of its region.
        regions = [*range(count + 1), *(top + 1 for top, _ in self.scheme.lesion_regions)]
        layers = torch.tensor(regions)[output.max(dim=0).indices.cpu()].cummax(dim=0).values
        rows = torch.stack([(layers <= index).sum(dim=0) - 0.5 for index in range(count)])
        lesions = output[count + 1 :]
        return {"lesions": torch.cat([1 - lesions.sum(dim=0, keepdim=True), lesions]), "rows": rows}


class ToSourceGridd(MapTransform):
    """Take a decoded prediction to the scan's own grid, and apply the topology there.

    Each key becomes a uint8 label map ``(1, H, W, D)``, whose values count
    `LabelScheme.channel_names`. Its boundaries are then ordered.

    Args:
        image_key: The working image, whose metadata gives the scan's grid.
        confine_lesions: False for comparators that have no topology engine.
    """

    def __init__(
        self,
        keys: KeysCollection,
        scheme: LabelScheme,
        *,
        image_key: str = "image",
        confine_lesions: bool = True,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.scheme = scheme
        self.image_key = image_key
        self.confine_lesions = confine_lesions

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        restored, image = dict(data), data[self.image_key]
        (height, width, _), affine = source_grid(image)
        for key in self.key_iterator(data):
            lesions = _checked(data[key], 1 + len(self.scheme.lesions), f"{key!r}")
            if lesions.shape[1:] != image.shape[1:]:
                raise InputError(
                    f"{key!r} is {tuple(lesions.shape[1:])}, but its image {tuple(image.shape[1:])}"
                )
            labels = _lesion_map(lesions[1:], height, width)
            if self.scheme.boundaries:
                scale = height / lesions.shape[1]
                rows = rescale_coordinates(_widened(data[f"{key}_rows"], width), scale)
                rows = order_boundaries(rows.clamp(0, height - 1)[None])[0]
                restored[f"{key}_rows"], labels = rows, self._among_layers(labels, rows.numpy())
                if f"{key}_spread" in data:
                    restored[f"{key}_spread"] = _widened(data[f"{key}_spread"], width) * scale
            restored[key] = MetaTensor(torch.from_numpy(labels)[None], meta=dict(image.meta))
            restored[key].affine = torch.from_numpy(affine)
        return restored

    def _among_layers(self, lesions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if self.confine_lesions:
            lesions = confine_lesion_map(lesions, rows, self.scheme)
        height, bottom_edge = len(lesions), np.full_like(rows[:1], len(lesions))
        labels = layer_map(np.concatenate([rows, bottom_edge]), height)
        for layers, marked in zip(*(a.transpose(2, 0, 1) for a in (labels, lesions)), strict=True):
            if marked.any():
                np.maximum(layers, (marked + len(rows)) * (marked > 0), out=layers)
        return labels


def to_segmentation(
    data: Mapping[Any, Any], scheme: LabelScheme, key: str = "pred"
) -> Segmentation:
    """What measurements and writers take, from the result of `ToSourceGridd`."""
    labels, layers = plain(data[key])[0].cpu().byte(), len(scheme.boundaries)
    # Into NumPy's memory, which is quicker to claim.
    lesions = np.empty_like(labels.numpy())
    torch.clamp(labels, min=layers, out=torch.from_numpy(lesions)).sub_(layers)
    rows, spread = (data.get(f"{key}_{name}") for name in ("rows", "spread"))
    lines = (None if line is None else plain(line).float().numpy() for line in (rows, spread))
    return Segmentation(scheme, lesions, *lines)


def _checked(channels: Any, count: int, name: str) -> Tensor:
    if (shape := tuple(getattr(channels, "shape", ())))[:1] != (count,) or len(shape) != 4:
        raise InputError(
            f"expected {name} as ({count}, rows, A-scans, B-scans), "
            f"not {shape or type(channels).__name__}"
        )
    return plain(channels)


def _widened(lines: Tensor, width: int) -> Tensor:
    """Resample ``(S, w, D)`` to `width` A-scans."""
    by_bscan = functional.interpolate(plain(lines).movedim(-1, 0), size=width, mode="linear")
    return by_bscan.movedim(0, -1).contiguous()


def _lesion_map(probabilities: Tensor, height: int, width: int) -> np.ndarray:
    """Threshold probabilities ``(K, h, w, D)`` after resizing them, as ``(H, W, D)`` labels."""
    by_bscan = probabilities.movedim(-1, 0)
    labels = np.zeros((len(by_bscan), height, width), dtype=np.uint8)
    # Interpolation cannot pass one half where no sample does.
    likely_rows = (by_bscan.amax(dim=3).float() > 0.5).numpy()
    for bscan, lesion in np.argwhere(likely_rows.any(axis=2)):
        down, rows, row_weights = _resizing(likely_rows[bscan, lesion], height)
        strip = by_bscan[bscan, lesion, rows].float()
        across, columns, column_weights = _resizing((strip.amax(dim=0) > 0.5).numpy(), width)
        resized = (row_weights @ strip[:, columns] @ column_weights.T).numpy()
        np.copyto(labels[bscan, down, across], np.uint8(lesion + 1), where=resized > 0.5)
    return labels.transpose(1, 2, 0)


def _resizing(marked: np.ndarray, size: int) -> tuple[slice, slice, Tensor]:
    """What `resize_bscans` does around the `marked` pixels of an axis in giving it a new `size`.

    Returns:
        The new pixels that they reach, the old pixels that make up those, and the weights.
    """
    scale = len(marked) / size
    reach, (first, last) = max(scale, 1), np.flatnonzero(marked)[[0, -1]]
    ends = rescale_coordinates(np.array([first - reach, last + reach]), 1 / scale)
    new = _pixels_between(ends[0], ends[1], size)
    centres = rescale_coordinates(np.arange(new.start, new.stop), scale)
    old = _pixels_between(centres[0] - reach, centres[-1] + reach, len(marked))
    offsets = torch.from_numpy(centres - old.start).float()
    distances = offsets[:, None] - torch.arange(old.stop - old.start, dtype=offsets.dtype)
    weights = distances.abs_().neg_().add_(reach).relu_()
    return new, old, weights.div_(weights.sum(dim=1, keepdim=True))


def _pixels_between(first: float, last: float, size: int) -> slice:
    return slice(max(math.ceil(first), 0), min(math.floor(last) + 1, size))

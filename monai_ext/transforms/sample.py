"""The B-scan with its labels that the training transforms pass on."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from monai.config.type_definitions import KeysCollection
from monai.transforms.transform import MapTransform, RandomizableTransform
from monai.utils.type_conversion import convert_to_numpy

from monai_ext.errors import InputError

SAMPLE_KEYS = ("image", "rows", "lesions")
# Noise may overshoot [0, 1], but only an image on another scale is this bright.
BRIGHTEST_LEVEL = 4.0


@dataclass
class Sample:
    """Float32 arrays over the same columns.

    Attributes:
        image: ``(C, H, W)`` in [0, 1].
        rows: ``(S, W)`` boundaries, NaN where ungraded.
        lesions: ``(K, H, W)``, each class's share of the pixel.
        limits: ``(2, S, W)``, the shallowest and deepest possible rows, NaN where unknown.
        inside: ``(1, H, W)`` bool, false on the padding of a crop.
        centre: The (row, column) on which a crop is to be centred.
    """

    image: np.ndarray
    rows: np.ndarray
    lesions: np.ndarray
    limits: np.ndarray | None = None
    inside: np.ndarray | None = None
    centre: np.ndarray | None = None


def fill_gaps(line: np.ndarray) -> np.ndarray:
    """Interpolate across the NaNs of a boundary that has at least one graded column."""
    graded = np.flatnonzero(np.isfinite(line))
    return np.interp(np.arange(len(line)), graded, line[graded])


class RandSampleTransformd(RandomizableTransform, MapTransform):
    """Changes a B-scan together with its labels, given as tensors or arrays; returns tensors.

    Args:
        keys: Of the image, the boundaries and the lesions, as in `Sample`. Its optional parts go by
            their own names.
    """

    def __init__(self, keys: KeysCollection = SAMPLE_KEYS, *, prob: float = 1.0) -> None:
        RandomizableTransform.__init__(self, prob)
        MapTransform.__init__(self, keys)
        if len(self.keys) != len(SAMPLE_KEYS):
            raise InputError(f"{type(self).__name__} needs three keys, like {SAMPLE_KEYS}")

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        parts = [part.name for part in fields(Sample)]
        keys = dict(zip(parts, (*self.keys, *parts[len(self.keys) :]), strict=True))
        self.randomize(None)
        if not self._do_transform:
            return dict(data)
        if missing := [key for key in self.keys if key not in data]:
            raise InputError(f"{type(self).__name__} needs {missing}, but got {list(data)}")
        sample = Sample(
            **{p: convert_to_numpy(data[k]).copy() for p, k in keys.items() if k in data}
        )
        self._check(sample)
        self._change(sample)
        changed = {key: getattr(sample, part) for part, key in keys.items()}
        return {**data, **{k: torch.from_numpy(v) for k, v in changed.items() if v is not None}}

    def _check(self, sample: Sample) -> None:
        image, rows, lesions = shapes = sample.image.shape, sample.rows.shape, sample.lesions.shape
        if len(image) != 3 or rows[1:] != image[2:] or lesions[1:] != image[1:]:
            raise InputError(
                f"{type(self).__name__} expects (C, H, W), (S, W) and (K, H, W), not {shapes}"
            )
        if sample.image.dtype != np.float32 or sample.image.max() > BRIGHTEST_LEVEL:
            raise InputError(f"{type(self).__name__} expects a float32 image scaled to [0, 1]")

    @abstractmethod
    def _change(self, sample: Sample) -> None:
        """Change the sample, which is a copy, in place."""

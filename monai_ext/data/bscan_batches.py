"""Batches of augmented B-scans that mix full, partial and no labels."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from monai.transforms.compose import Compose
from torch import Tensor
from torch.utils.data import default_collate

from monai_ext.data.prepared import PreparedCase, Supervision
from monai_ext.data.seeded_batches import SeededBatches
from monai_ext.errors import InputError

RESTYLE_ATTEMPTS = 50


def steps_per_pass(cases: Sequence[PreparedCase], streams: Mapping[str, int]) -> int:
    """The steps that draw as many labelled B-scans as there are: the paper's epoch."""
    per_step = sum(count for name, count in streams.items() if name != "unlabelled")
    return math.ceil(_pools(cases)["labelled"].sum() / per_step)


def _pools(cases: Sequence[PreparedCase]) -> dict[str, np.ndarray]:
    """For each pool, which of all the cases' B-scans are in it."""
    supervision = np.concatenate([case.supervision for case in cases])
    return {
        "layers": supervision == Supervision.LAYERS,
        "lesions": supervision == Supervision.LESIONS,
        "labelled": supervision != Supervision.NOTHING,
        "unlabelled": supervision == Supervision.NOTHING,
    }


class BScanBatches(SeededBatches):
    """Crops of single B-scans, a fixed number from each pool.

    A batch holds the parts of a `transforms.sample.Sample`, and ``"graded"`` and ``"incomplete"``
    ``(N, K)``, true where that lesion class was graded on that B-scan in full or only in part.

    Args:
        streams: How many B-scans to draw from each pool: ``"layers"`` (some boundary is graded),
            ``"lesions"`` (only lesions are), ``"labelled"`` (either) and ``"unlabelled"``. A
            teacher's labels do not count. The places of an empty pool go to ``"labelled"``.
        transform: Crops and deforms a sample.
        restyle: Changes the appearance of an image ``(1, H, W)``.
        triplet_affine: If given, batches also hold ``"affine_image"`` and ``"restyled_image"``.
    """

    def __init__(
        self,
        data: Sequence[PreparedCase],
        *,
        streams: Mapping[str, int],
        transform: Compose,
        restyle: Compose,
        triplet_affine: Compose | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(data, transform=transform, restyle=restyle, seed=seed)
        self.triplet_affine = triplet_affine
        pools = _pools(data)
        if unknown := streams.keys() - pools.keys():
            raise InputError(f"unknown stream {', '.join(unknown)}; choose from {', '.join(pools)}")
        self.draws = []
        for name, count in streams.items():
            pool = next(pools[n] for n in (name, "labelled", "unlabelled") if pools[n].any())
            chances = self.weights * pool
            self.draws.append((count, chances / chances.sum()))

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        rng = self._start_step(index, self.triplet_affine)
        chosen = [rng.choice(len(chances), count, p=chances) for count, chances in self.draws]
        return default_collate([self._sample(*self.bscans[i]) for i in np.concatenate(chosen)])

    def _sample(self, case: PreparedCase, bscan: int) -> dict[str, Tensor]:
        lesions, graded = case.lesions[bscan], case.lesions_graded[bscan]
        arrays = {
            "image": case.image[bscan][None] / np.float32(255),
            "rows": np.array(case.rows[bscan]),
            "limits": np.array(case.limits[bscan]),
            "lesions": lesions / np.float32(255),
            "graded": graded,
            "incomplete": ~graded & lesions.any(axis=(1, 2)),
        }
        sample = self.transform({key: torch.from_numpy(array) for key, array in arrays.items()})
        if self.triplet_affine is None:
            return {**sample, "image": self._restyled(sample["image"])}
        original = sample["image"].clip(0, 1)
        attempts = (self._restyled(original) for _ in range(RESTYLE_ATTEMPTS))
        return {
            **sample,
            "image": original,
            "affine_image": self.triplet_affine({**sample, "image": original})["image"],
            "restyled_image": next((a for a in attempts if (a != original).any()), original),
        }

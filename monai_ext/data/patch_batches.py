"""Batches of labelled and unlabelled 3D patches, from densely or sparsely graded volumes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from monai.transforms.compose import Compose
from torch import Tensor
from torch.utils.data import default_collate

from monai_ext.data.prepared import PreparedCase, Supervision
from monai_ext.data.seeded_batches import SeededBatches
from monai_ext.errors import InputError

# In an unsteady patch, the eye moves by about this many rows and A-scans between B-scans.
MOTION_PIXELS = (2.5, 1.0)


class Stream(NamedTuple):
    """One place in every batch.

    Attributes:
        chances: With which each B-scan is drawn.
    """

    chances: np.ndarray
    labelled: bool
    on_lesion: bool


class PatchBatches(SeededBatches):
    """Patches of neighbouring B-scans, with and without people's labels.

    Each patch is built around one drawn B-scan, which may lie anywhere in it. Labelled patches
    come first and do not depend on how many unlabelled ones follow. A batch holds:

    - ``"image"`` ``(N, 1, H, W, D)`` from 0 to 1;
    - ``"lesions"`` ``(N, K, H, W, D)``, each class's share of the voxel;
    - ``"graded"`` ``(N, K, D)``, true where a person or a teacher labelled that class;
    - ``"plain"`` ``(N, 1, H, W, D)``, the image before `restyle`.

    Padding is black and counts as background, like the margins of a registered B-scan.

    Args:
        depth: B-scans in a patch. A shorter volume repeats its last, ungraded.
        labelled: Patches around a B-scan that a person graded, or else a teacher.
        unlabelled: Patches around a B-scan that no person graded, or around any if all are graded.
            They carry only a teacher's labels.
        lesion_share: This share of the patches is centred on a lesion, if their B-scans have any.
        anywhere_share: This share of the other patches is centred on any pixel, and the rest on
            the retina. A network that never sees the open vitreous takes it for fluid.
        bscan_steps: A patch takes every n-th B-scan, with n drawn from these, so that the network
            meets other spacings. With 0 it repeats one B-scan.
        unsteady_share: In this share of the patches, each B-scan is moved and restyled on its own.
            That teaches the network when to trust a neighbour.
        transform: Crops a stack of B-scans, as `transforms.affine.RandAffineCropd` does.
        restyle: Changes the appearance of a stack ``(D, H, W)``.
    """

    def __init__(
        self,
        data: Sequence[PreparedCase],
        *,
        depth: int,
        labelled: int,
        unlabelled: int,
        transform: Compose,
        restyle: Compose,
        lesion_share: float = 0.5,
        anywhere_share: float = 0.4,
        bscan_steps: Sequence[int] = (1,),
        unsteady_share: float = 0.0,
        seed: int = 0,
    ) -> None:
        if labelled < 1:
            raise InputError(f"a batch needs at least one labelled patch, not {labelled}")
        super().__init__(data, transform=transform, restyle=restyle, seed=seed)
        self.depth = depth
        self.anywhere_share = anywhere_share
        self.bscan_steps = bscan_steps
        self.unsteady_share = unsteady_share
        self.by_person = {case: case.supervision > Supervision.NOTHING for case in data}
        graded = np.concatenate([case.lesions_graded.any(axis=1) for case in data])
        marked = graded & np.concatenate([case.lesions.max(axis=(1, 2, 3)) > 0 for case in data])
        if not marked.any():
            raise InputError(
                "no training case has a marked lesion; check the masks and their values"
            )
        by_person = graded & np.concatenate([self.by_person[case] for case in data])
        self.streams = []
        for count, is_labelled, pool in (
            (labelled, True, by_person if by_person.any() else graded),
            (unlabelled, False, graded if by_person.all() else ~by_person),
        ):
            on_lesions = round(count * lesion_share) if (pool & marked).any() else 0
            for index in range(count):
                weights = self.weights * (pool & marked if index < on_lesions else pool)
                self.streams.append(
                    Stream(weights / weights.sum(), is_labelled, index < on_lesions)
                )

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        rng = self._start_step(index)
        batch = default_collate([self._patch(stream, rng) for stream in self.streams])
        # Views, so that each B-scan stays contiguous in memory.
        return {key: value.movedim(1, -1) for key, value in batch.items()}

    def _patch(self, stream: Stream, rng: np.random.Generator) -> dict[str, np.ndarray | Tensor]:
        case, anchor = self.bscans[rng.choice(len(self.bscans), p=stream.chances)]
        bscans = self._around(anchor, len(case.image), rng)
        graded = case.lesions_graded[bscans] & (np.diff(bscans, prepend=-1) != 0)[:, None]
        if not stream.labelled:
            graded &= ~self.by_person[case][bscans, None]
        image, lesions = case.image[bscans], case.lesions[bscans]
        if unsteady := rng.random() < self.unsteady_share:
            for index, shift in enumerate(rng.normal(0, MOTION_PIXELS, (self.depth, 2)).round()):
                for stack in (image, lesions):
                    stack[index] = np.roll(stack[index], shift.astype(int), axis=(-2, -1))
        sample = {
            "image": image / np.float32(255),
            "lesions": lesions[graded] / np.float32(255),
            "rows": np.empty((0, image.shape[2])),
        }
        if stream.on_lesion:
            marks = case.lesions[anchor].any(axis=0)
            sample["centre"] = np.array(divmod(rng.choice(np.flatnonzero(marks)), marks.shape[1]))
        elif rng.random() < self.anywhere_share:
            sample["centre"] = rng.integers(image.shape[1:])
        sample = self.transform(sample)
        plain = sample["image"]
        labels = np.zeros((*graded.shape, *plain.shape[1:]), dtype=np.float32)
        labels[graded] = sample["lesions"].numpy()
        parts = plain.split(1 if unsteady else self.depth)
        restyled = torch.cat([self._restyled(part) for part in parts])
        return {
            "image": restyled[:, None],
            "plain": plain[:, None],
            "lesions": labels,
            "graded": graded,
        }

    def _around(self, anchor: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """A patch's B-scans, in either direction, among the `count` of a volume."""
        step = rng.choice(self.bscan_steps)
        line = np.arange(anchor % step, count, step) if step else np.array([anchor])
        place = np.searchsorted(line, anchor) - rng.integers(self.depth)
        first = np.clip(place, 0, max(len(line) - self.depth, 0))
        return line.take(np.arange(first, first + self.depth), mode="clip")[:: rng.choice([-1, 1])]

"""Batches of labelled and unlabelled 3D patches, from densely or sparsely graded volumes."""

from collections.abc import Sequence

import numpy as np
from monai.transforms.compose import Compose
from torch import Tensor
from torch.utils.data import default_collate

from monai_ext.data.prepared import PreparedCase
from monai_ext.data.seeded_batches import SeededBatches
from monai_ext.errors import InputError


class PatchBatches(SeededBatches):
    """Patches of neighbouring B-scans, with and without labels.

    Each patch is built around one drawn B-scan, which may lie anywhere in it. Labelled patches
    come first and do not depend on how many unlabelled ones follow. A batch holds:

    - ``"image"`` ``(N, 1, H, W, D)`` from 0 to 1;
    - ``"lesions"`` ``(N, K, H, W, D)``, each class's share of the voxel;
    - ``"graded"`` ``(N, K, D)``, true where that class was graded on that B-scan.

    Padding is black and counts as background, like the margins of a registered B-scan.

    Args:
        depth: B-scans in a patch. A shorter volume repeats its last, ungraded.
        labelled: Patches around a graded B-scan.
        unlabelled: Patches around an ungraded B-scan, or around any if all are graded. They carry
            no labels.
        lesion_share: This share of the labelled patches is centred on a lesion.
        anywhere_share: This share of the other patches is centred on any pixel, and the rest on
            the retina. A network that never sees the open vitreous takes it for fluid.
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
        seed: int = 0,
    ) -> None:
        if labelled < 1:
            raise InputError(f"a batch needs at least one labelled patch, not {labelled}")
        super().__init__(data, transform=transform, restyle=restyle, seed=seed)
        self.depth = depth
        self.anywhere_share = anywhere_share
        graded = np.concatenate([case.lesions_graded.any(axis=1) for case in data])
        marked = np.concatenate([case.lesions.max(axis=(1, 2, 3)) > 0 for case in data])
        marked &= graded
        if not marked.any():
            raise InputError(
                "no training case has a marked lesion; check the masks and their values"
            )
        pools = {
            "lesion": marked,
            "graded": graded,
            "ungraded": graded if graded.all() else ~graded,
        }
        self.chances = {
            name: self.weights * pool / (self.weights @ pool) for name, pool in pools.items()
        }
        on_lesions = round(labelled * lesion_share)
        self.pools = ["lesion"] * on_lesions + ["graded"] * (labelled - on_lesions)
        self.pools += ["ungraded"] * unlabelled

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        rng = self._start_step(index)
        batch = default_collate([self._patch(pool, rng) for pool in self.pools])
        # Views, so that each B-scan stays contiguous in memory.
        return {key: value.movedim(1, -1) for key, value in batch.items()}

    def _patch(self, pool: str, rng: np.random.Generator) -> dict[str, np.ndarray | Tensor]:
        case, anchor = self.bscans[rng.choice(len(self.bscans), p=self.chances[pool])]
        image, lesions = case.image, case.lesions
        first = np.clip(anchor - rng.integers(self.depth), 0, max(len(image) - self.depth, 0))
        wanted = np.arange(first, first + self.depth)[:: rng.choice([-1, 1])]
        bscans = wanted.clip(max=len(image) - 1)
        graded = case.lesions_graded[bscans] & (wanted == bscans)[:, None] & (pool != "ungraded")
        sample = {
            "image": image[bscans] / np.float32(255),
            "lesions": lesions[bscans][graded] / np.float32(255),
            "rows": np.empty((0, image.shape[2])),
        }
        if pool == "lesion":
            sample["centre"] = rng.choice(np.argwhere(lesions[anchor]))[1:]
        elif rng.random() < self.anywhere_share:
            sample["centre"] = rng.integers(image.shape[1:])
        sample = self.transform(sample)
        labels = np.zeros((*graded.shape, *sample["image"].shape[1:]), dtype=np.float32)
        labels[graded] = sample["lesions"].numpy()
        restyled = self._restyled(sample["image"])
        return {"image": restyled[:, None], "lesions": labels, "graded": graded}

"""What both bundles' batch builders share."""

from collections.abc import Sequence

import numpy as np
from monai.data.meta_obj import get_track_meta, set_track_meta
from monai.transforms.compose import Compose
from torch import Tensor
from torch.utils.data import Dataset

from monai_ext.data.prepared import PreparedCase


class SeededBatches(Dataset):
    """Item i is the batch of step i, and depends on i and the seed alone.

    Attributes:
        bscans: Every B-scan, as its case and its index there.
        weights: How often each is drawn, relative to the others of its pool.
    """

    def __init__(
        self, data: Sequence[PreparedCase], *, transform: Compose, restyle: Compose, seed: int
    ) -> None:
        self.data = data
        self.transform = transform
        self.restyle = restyle
        self.seed = seed
        self.bscans = [(case, index) for case in data for index in range(len(case.image))]
        self.weights = np.array([case.weight for case, _ in self.bscans])

    def _start_step(self, step: int, *others: Compose | None) -> np.random.Generator:
        """Seed the transforms, and any `others`, for a step, and return its generator."""
        rng = np.random.default_rng([self.seed, step])
        for transform in (self.transform, self.restyle, *others):
            if transform is not None:
                transform.set_random_state(int(rng.integers(2**32)))
        return rng

    def _restyled(self, image: Tensor) -> Tensor:
        tracking = get_track_meta()
        set_track_meta(False)  # MetaTensors would take longer than most of the transforms.
        try:
            return self.restyle(image.clip(0, 1)).clip(0, 1)
        finally:
            set_track_meta(tracking)

"""The pipeline that the command, the bundle runner, MONAI Label and evaluation all share."""

import hashlib
import logging
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from monai.data.meta_tensor import MetaTensor
from monai.inferers.inferer import Inferer
from monai.networks.utils import eval_mode
from torch import Tensor, nn

from monai_ext.allocator import reuse_freed_memory
from monai_ext.errors import InputError, raising_input_errors
from monai_ext.precision import choose_device, copy_to_cpu
from monai_ext.scan_tensor import scan_to_tensor
from monai_ext.schemes import LabelScheme
from monai_ext.transforms.predictions import to_segmentation
from monai_ext.transforms.working_grid import SCAN_KEY, Grid
from monai_ext.volume import Scan, Segmentation

DictTransform = Callable[[Mapping[str, Any]], Mapping[str, Any]]

logger = logging.getLogger(__name__)


def read_weights(path: str | Path) -> dict[str, Any]:
    """Read a file of tensors without running any code from it."""
    if not Path(path).is_file():
        raise InputError(f"{path}: the weights are missing; train the bundle or reinstall it")
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(f"{path}: the file is damaged or does not hold PyTorch weights") from error


class Segmenter:
    """Segment scans with a bundle's network, preprocessing, inferer and postprocessing.

    Args:
        preprocessing: Takes ``"image"`` to the working grid.
        postprocessing: Makes the inferer's ``"pred"`` a label map, as `ToSourceGridd` does.
        weights: Loaded into the network if given. Validation passes the network being trained.
        settings_hash: Stands for the config of these parts. Results made under another are redone.
    """

    def __init__(
        self,
        *,
        scheme: LabelScheme,
        network: nn.Module,
        preprocessing: DictTransform,
        inferer: Inferer,
        postprocessing: DictTransform,
        device: torch.device | str,
        weights: str | Path | None = None,
        settings_hash: str = "",
    ) -> None:
        reuse_freed_memory()
        if weights is not None:
            state = read_weights(weights)
            try:
                network.load_state_dict(state)
            except (RuntimeError, TypeError) as error:
                raise InputError(
                    f"{weights}: these weights do not fit the configured network and label scheme"
                ) from error
        self.scheme = scheme
        self.device = choose_device(device)
        self.network = network.to(self.device)
        self.preprocessing = preprocessing
        self.inferer = inferer
        self.postprocessing = postprocessing
        self.settings_hash = settings_hash

    @cached_property
    def weights_hash(self) -> str:
        """SHA-256 of the network's tensors, whichever file they came from."""
        digest = hashlib.sha256()
        for tensor in self.network.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()

    def __call__(self, scan: Scan) -> Segmentation:
        image = scan_to_tensor(scan)
        grid = Grid.of(image)
        with raising_input_errors():
            data = self.preprocessing({"image": image, SCAN_KEY: scan})
            batch = self._infer(data["image"][None])
            pred = {k: v[0] for k, v in batch.items()} if isinstance(batch, dict) else batch[0]
            data = self.postprocessing({**data, "pred": pred})
        labels = data["pred"]
        if (
            not isinstance(labels, MetaTensor)
            or len(labels) != 1
            or not Grid.of(labels).matches(grid)
        ):
            raise InputError(
                "postprocessing must leave 'pred' as one label map on the scan's own grid; "
                "keep ToSourceGridd, and add no transform that crops, flips or resizes"
            )
        return to_segmentation(data, self.scheme)

    def _infer(self, images: Tensor) -> Any:
        with eval_mode(self.network):
            with suppress(torch.OutOfMemoryError):
                return self.inferer(images.to(self.device), self.network)
            logger.warning("The GPU has too little free memory, so this scan goes to the CPU")
            return self.inferer(images.cpu(), copy_to_cpu(self.network))

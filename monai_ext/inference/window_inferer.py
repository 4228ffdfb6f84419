"""Sliding 3D windows over the rows that hold the retina."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from monai.inferers.inferer import Inferer
from monai.inferers.utils import sliding_window_inference
from torch import Tensor
from torch.nn import functional

from monai_ext.inference.bscan_inferer import BLOCK, tissue_rows
from monai_ext.precision import autocast
from monai_ext.transforms.working_grid import Prediction

# Enough for the dim roof of a tall cyst, which may not count as tissue.
MARGIN_ROWS = 16


def retina_rows(image: Tensor, at_least: int) -> slice:
    """The rows of working B-scans ``(D, h, w)`` from the first tissue to the last, with a margin.

    The range grows to `at_least` rows if the image has them, and is all rows if none holds tissue.
    """
    height = image.shape[1]
    tissue = torch.cat([tissue_rows(bscan[None, None] / 255) for bscan in image])
    if not len(tissue):
        return slice(0, height)
    top, bottom = int(tissue.min()), int(tissue.max()) + BLOCK[0]
    count = min(max(bottom - top + 2 * MARGIN_ROWS, at_least), height)
    first = min(max((top + bottom - count) // 2, 0), height - count)
    return slice(first, first + count)


class RetinaWindowInferer(Inferer):
    """Average a 3D network's probabilities over windows. Rows outside the retina get none.

    Args:
        window: Rows, A-scans and B-scans. It shrinks to fit narrower B-scans, whereas a shorter
            volume repeats its last B-scan, as in training.
        overlap: Along the same axes, as shares of the window.
        windows_per_batch: Changes speed and memory, not the result.
    """

    def __init__(
        self,
        *,
        window: Sequence[int],
        overlap: Sequence[float] = (0.5, 0.5, 0.5),
        windows_per_batch: int = 1,
        amp: bool = True,
    ) -> None:
        self.window = tuple(window)
        self.overlap = tuple(overlap)
        self.windows_per_batch = windows_per_batch
        self.amp = amp

    def __call__(
        self, inputs: Tensor, network: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any
    ) -> Prediction:
        """Segment uint8 ``(D, h, w)``."""

        def lesion_probabilities(windows: Tensor) -> Tensor:
            with autocast(windows.device, enabled=self.amp):
                logits = network(windows.movedim(2, -1))
            return logits.movedim(-1, 2).float().softmax(dim=1)[:, 1:]

        depth, height, _ = inputs.shape
        rows = retina_rows(inputs, at_least=self.window[0])
        bscans = torch.arange(max(depth, self.window[2])).clamp(max=depth - 1)
        retina = inputs[:, rows][bscans].float().div_(255)
        # B-scans come first here, so that windows are cut from and added to contiguous rows.
        averaged = sliding_window_inference(
            retina[None, None],
            [self.window[2], *map(min, self.window[:2], retina.shape[1:])],
            self.windows_per_batch,
            lesion_probabilities,
            overlap=[self.overlap[2], *self.overlap[:2]],
        )
        lesions = torch.as_tensor(averaged)[0, :, :depth].transpose(0, 1)
        return Prediction(functional.pad(lesions, (0, 0, rows.start, height - rows.stop)).cpu())

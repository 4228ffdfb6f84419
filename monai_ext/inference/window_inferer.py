"""Sliding 3D windows over the rows that hold the retina."""

import math
from collections.abc import Callable, Sequence

import torch
from monai.inferers.inferer import Inferer
from monai.inferers.utils import sliding_window_inference
from torch import Tensor
from torch.nn import functional

from monai_ext.inference.bands import BLOCK, tissue_blocks
from monai_ext.precision import autocast
from monai_ext.scan_tensor import geometry_of
from monai_ext.transforms.working_grid import working_bscans

# The retina reaches this far past the blocks that count as tissue.
MARGIN_BLOCKS = 2
# Lateral gaps narrower than this are closed: a tall cyst's roof or floor may be too dim to count.
BRIDGE_BLOCKS = 11
# Keeps the logits finite where a class is ruled out.
LEAST_PROBABILITY = 1e-12
# A window that fits itself to the scan keeps at least these rows around the retina.
FEWEST_ROWS = 96
# B-scans further apart than this show different lesions.
FURTHEST_NEIGHBOUR_UM = 520.0


def find_retina(image: Tensor) -> Tensor:
    """Each A-scan's pixels from its first tissue to its last, for working B-scans ``(D, h, w)``."""
    tissue = torch.stack([tissue_blocks(bscan[None, None]) for bscan in image])
    near = functional.max_pool2d(tissue.float(), 2 * MARGIN_BLOCKS + 1, 1, MARGIN_BLOCKS)
    retina = _bridge(near.cumsum(dim=1)) & _bridge(near.flip(1).cumsum(dim=1).flip(1))
    for axis in (2, 1):
        blocks = torch.arange(image.shape[axis], device=image.device) // BLOCK[axis - 1]
        retina = retina.index_select(axis, blocks.clamp(max=retina.shape[axis] - 1))
    return retina


def _bridge(counts: Tensor) -> Tensor:
    """Where `counts` is positive after a morphological closing along its last axis."""
    window = (BRIDGE_BLOCKS, 1, BRIDGE_BLOCKS // 2)
    return functional.max_pool1d(-functional.max_pool1d(counts, *window), *window) < 0


def retina_rows(retina: Tensor, at_least: int) -> slice:
    """The rows that hold any of `retina` ``(D, h, w)``, grown to `at_least` if possible."""
    height, rows = retina.shape[1], retina.any(dim=0).any(dim=1).nonzero()
    top, bottom = (int(rows[0]), int(rows[-1]) + 1) if len(rows) else (0, 0)
    count = min(max(bottom - top, at_least), height)
    first = min(max((top + bottom - count) // 2, 0), height - count)
    return slice(first, first + count)


def has_neighbours(image: Tensor) -> bool:
    """Whether the B-scans of an image ``(1, h, w, D)`` lie side by side, as far as is known."""
    geometry = geometry_of(image)
    return geometry.pattern == "raster" and (geometry.spacing.bscan_um or 0) < FURTHEST_NEIGHBOUR_UM


class RetinaWindowInferer(Inferer):
    """Average a 3D network's probabilities over windows, and clear them outside the retina.

    It runs MONAI's sliding windows over only the rows that hold tissue. Like
    `SlidingWindowInferer`, which can take its place, it returns logits ``(N, 1 + K, h, w, D)``.

    Args:
        window: Rows, A-scans and B-scans. It shrinks to fit narrower B-scans.
        overlap: Along the same axes, as shares of the window.
        windows_per_batch: Changes speed and memory, not the result.
        fixed_window: Keep the window's rows and B-scans, as attention and 3D convolutions need; a
            shorter volume then repeats its last B-scan. Otherwise the window shrinks to the retina,
            and to one B-scan if they are no neighbours, as in a radial scan.
    """

    def __init__(
        self,
        *,
        window: Sequence[int],
        overlap: Sequence[float] = (0.5, 0.5, 0.5),
        windows_per_batch: int = 1,
        fixed_window: bool = True,
        amp: bool = True,
    ) -> None:
        self.window = tuple(window)
        self.overlap = tuple(overlap)
        self.windows_per_batch = windows_per_batch
        self.fixed_window = fixed_window
        self.amp = amp

    def __call__(self, inputs: Tensor, network: Callable[[Tensor], Tensor]) -> Tensor:  # type: ignore[override]
        """Segment working images ``(N, 1, h, w, D)``."""
        volumes = [
            self._logits(volume, network, self._window_bscans(inputs[index]))
            for index, volume in enumerate(working_bscans(inputs))
        ]
        return (torch.stack(volumes) if len(volumes) > 1 else volumes[0][None]).movedim(2, -1)

    def _window_bscans(self, image: Tensor) -> int:
        if self.fixed_window:
            return self.window[2]
        return min(self.window[2], image.shape[-1]) if has_neighbours(image) else 1

    def _logits(self, inputs: Tensor, network: Callable[[Tensor], Tensor], span: int) -> Tensor:
        """``(1 + K, D, h, w)`` for B-scans ``(D, h, w)``, in windows of `span` B-scans."""

        def lesion_probabilities(windows: Tensor) -> Tensor:
            with autocast(windows.device, enabled=self.amp):
                logits = network(windows.movedim(2, -1))
            return logits.movedim(-1, 2).float().softmax(dim=1)[:, 1:]

        depth, height, width = inputs.shape
        retina = find_retina(inputs)
        rows = retina_rows(retina, at_least=self.window[0] if self.fixed_window else FEWEST_ROWS)
        bscans = torch.arange(max(depth, span)).clamp(max=depth - 1)
        cropped = inputs[:, rows][bscans]
        # B-scans come first here, so that windows are cut from and added to contiguous rows.
        averaged = sliding_window_inference(
            cropped[None, None],
            [span, *map(min, self.window[:2], cropped.shape[1:], strict=True)],
            self.windows_per_batch,
            lesion_probabilities,
            overlap=[self.overlap[2], *self.overlap[:2]],
        )
        lesions = torch.as_tensor(averaged)[0, :, :depth].mul_(retina[:, rows])
        logits = lesions.new_zeros((1 + len(lesions), depth, height, width))
        logits[1:] = math.log(LEAST_PROBABILITY)
        probabilities = torch.cat([1 - lesions.sum(dim=0, keepdim=True), lesions])
        logits[:, :, rows] = probabilities.clamp_(min=LEAST_PROBABILITY).log_()
        return logits

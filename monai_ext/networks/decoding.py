"""From each column's distribution over rows to a boundary."""

import torch
from torch import Tensor
from torch.nn import functional


def expected_rows(probabilities: Tensor) -> Tensor:
    """The mean row ``(N, S, W)`` of distributions ``(N, S, H, W)``."""
    rows = torch.arange(probabilities.shape[2], device=probabilities.device).to(probabilities)
    if not torch.jit.is_scripting():  # TorchScript cannot look up the device's type.
        with torch.autocast(probabilities.device.type, enabled=False):
            return (rows[None] @ probabilities).squeeze(2)
    return (rows[None] @ probabilities).squeeze(2)


def locate_boundaries(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each boundary's row and standard deviation ``(N, S, W)`` from logits ``(N, S, H, W)``."""
    rows, spread = locate_in_columns(logits.softmax(dim=2))
    return lean_on_sure_columns(rows, spread), spread


def locate_in_columns(weights: Tensor, reach: float = 2.0) -> tuple[Tensor, Tensor]:
    """The row and standard deviation ``(N, S, W)`` of each column of ``(N, S, H, W)``.

    The `weights` of a column's rows need not sum to one. Its row is their mean, held within `reach`
    rows of the median: a faint second peak far away, under a shadow or in the vitreous, would
    otherwise pull it into a spike.
    """
    rows = torch.arange(weights.shape[2], device=weights.device, dtype=weights.dtype)
    middle = rows.mean()  # Moments about it lose fewer digits in float32.
    moments = torch.stack([torch.ones_like(rows), rows - middle, (rows - middle) ** 2]) @ weights
    total = moments[:, :, :1]
    offset, mean_square = (moments[:, :, 1:] / total).unbind(dim=2)
    median = _rows_before(weights, total / 2).to(weights.dtype)
    spread = (mean_square - offset**2).clamp(min=0).sqrt()
    return (middle + offset).clamp(median - reach, median + reach), spread


def _rows_before(weights: Tensor, amount: Tensor, block: int = 8) -> Tensor:
    """How many rows of ``(N, S, H, W)`` add up to less than `amount` ``(N, S, 1, W)``.

    It counts whole blocks first, as a running sum over all rows would cost more than the rest of
    the decoding.
    """
    count, boundaries, height, width = weights.shape
    blocks = height // block
    sums = weights[:, :, : blocks * block].view(count, boundaries, blocks, block, width).sum(dim=3)
    before = functional.pad(sums, (0, 0, 1, 0)).cumsum(dim=2)
    passed = _count_below(before[:, :, 1:], amount)
    rows = passed * block + torch.arange(block, device=weights.device)[:, None]
    within = weights.gather(2, rows.clamp(max=height - 1)).cumsum(dim=2)
    return (passed * block + _count_below(within, amount - before.gather(2, passed)))[:, :, 0]


def _count_below(values: Tensor, limit: Tensor) -> Tensor:
    """``(values < limit).sum(dim=2, keepdim=True)``, which is slower."""
    return (limit - values).sign_().relu_().sum(dim=2, keepdim=True).long()


def lean_on_sure_columns(rows: Tensor, spread: Tensor) -> Tensor:
    """Average along each boundary ``(N, S, W)``, weighing columns by their certainty and nearness.

    The kernel is narrow but has long tails: a sure column barely moves, whereas a stretch without
    signal is bridged from its sides.
    """
    distance = torch.arange(-32, 33, device=rows.device, dtype=rows.dtype)
    kernel = (1 + (distance / 1.2) ** 2) ** -2
    certainty = (spread + 0.5) ** -3
    lines = torch.cat([certainty * rows, certainty], dim=1)[:, :, None]
    lines, count = lines.contiguous(memory_format=torch.channels_last), int(lines.shape[1])
    sums = functional.conv2d(lines, kernel.repeat(count, 1, 1, 1), padding=(0, 32), groups=count)
    total, weight = sums[:, :, 0].chunk(2, dim=1)
    return total / weight

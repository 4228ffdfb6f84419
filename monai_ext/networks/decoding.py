"""From each column's distribution over rows to a boundary."""

import torch
from torch import Tensor
from torch.nn import functional


def expected_rows(probabilities: Tensor) -> Tensor:
    """The mean row ``(N, S, W)`` of distributions ``(N, S, H, W)``."""
    rows = torch.arange(probabilities.shape[2], device=probabilities.device)
    return (probabilities * rows[:, None]).sum(dim=2)


def locate_boundaries(logits: Tensor, reach: float = 2.0) -> tuple[Tensor, Tensor]:
    """Each boundary's row and standard deviation ``(N, S, W)`` from logits ``(N, S, H, W)``.

    The row is the mean, held within `reach` rows of the median: a faint second peak far away, under
    a shadow or in the vitreous, would otherwise pull it into a spike.
    """
    probabilities = logits.softmax(dim=2)
    rows = torch.arange(logits.shape[2], device=logits.device, dtype=logits.dtype)
    middle = rows.mean()  # Moments about it lose fewer digits in float32.
    moments = torch.stack([rows - middle, (rows - middle) ** 2]) @ probabilities
    offset, mean_square = moments.unbind(dim=2)
    cumulative = probabilities.transpose(2, 3).contiguous().cumsum(dim=3)
    median = (cumulative < 0.5).sum(dim=3, dtype=torch.int16).to(logits.dtype)
    located = (middle + offset).clamp(median - reach, median + reach)
    spread = (mean_square - offset**2).clamp(min=0).sqrt()
    return _lean_on_sure_columns(located, spread), spread


def _lean_on_sure_columns(rows: Tensor, spread: Tensor) -> Tensor:
    """Average along each boundary, weighing columns by their certainty and nearness.

    The kernel is narrow but has long tails: a sure column barely moves, whereas a stretch without
    signal is bridged from its sides.
    """
    distance = torch.arange(-32, 33, device=rows.device, dtype=rows.dtype)
    kernel = ((1 + (distance / 1.2) ** 2) ** -2).view(1, 1, -1)
    certainty = (spread + 0.5) ** -3
    lines = torch.stack([certainty * rows, certainty]).flatten(0, 2)[:, None]
    total, weight = functional.conv1d(lines, kernel, padding=32).chunk(2)
    return (total / weight).view_as(rows)

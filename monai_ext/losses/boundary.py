"""Supervised losses on boundaries. References are ``(N, S, W)`` rows, NaN where ungraded."""

import math

import torch
from torch import Tensor

# Beyond this many standard deviations a Gaussian target is zero in float32.
TARGET_REACH = 5


def masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    """The mean over valid entries, or zero when there are none."""
    valid = valid.expand_as(values)
    return values.where(valid, 0).sum() / valid.sum().clamp(min=1)


def gaussian_targets(reference: Tensor, height: int, sigma: float) -> tuple[Tensor, Tensor]:
    """The rows near each finite reference and their normalised Gaussian, each ``(N, S, R, W)``."""
    reach = math.ceil(TARGET_REACH * sigma)
    offsets = torch.arange(-reach, reach + 1, device=reference.device)[:, None]
    rows = reference.round().clamp(0, height - 1).long()[:, :, None] + offsets
    logits = -(((rows - reference[:, :, None]) / sigma) ** 2) / 2
    targets = logits.where((rows >= 0) & (rows < height), -torch.inf).softmax(dim=2)
    return rows.clamp(0, height - 1), targets


def boundary_kl_loss(log_probabilities: Tensor, reference: Tensor, *, sigma: float) -> Tensor:
    """KL divergence from a Gaussian around the reference to each column's distribution."""
    valid = reference.isfinite()
    rows, targets = gaussian_targets(reference.where(valid, 0), log_probabilities.shape[2], sigma)
    divergence = targets.xlogy(targets) - targets * log_probabilities.gather(2, rows)
    return masked_mean(divergence.sum(dim=2), valid)


def position_loss(rows: Tensor, reference: Tensor, *, squared: bool = False) -> Tensor:
    """Mean absolute, or squared, distance to the reference in rows."""
    valid = reference.isfinite()
    distances = (rows - reference.where(valid, 0)).abs()
    return masked_mean(distances**2 if squared else distances, valid)

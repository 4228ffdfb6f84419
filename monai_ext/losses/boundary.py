"""Supervised losses on boundaries. References are ``(N, S, W)`` rows, NaN where ungraded."""

import math

import torch
from torch import Tensor

# Beyond this many standard deviations a Gaussian target is zero in float32.
TARGET_REACH = 5
# Limits come from rough outlines, so this much of a distribution always counts as within them.
LIMITS_DOUBT = 1e-3
# The weight of a row's distance from the limits, which pulls where the probability no longer does.
LIMITS_PULL = 0.1
SMALLEST_PROBABILITY = 1e-30


def log_of(probabilities: Tensor) -> Tensor:
    """A finite logarithm. It spares the losses a second softmax of the whole prediction."""
    return (probabilities + SMALLEST_PROBABILITY).log()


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


def boundary_kl_loss(probabilities: Tensor, reference: Tensor, *, sigma: float) -> Tensor:
    """KL divergence from a Gaussian around the reference to each column's distribution."""
    valid = reference.isfinite()
    rows, targets = gaussian_targets(reference.where(valid, 0), probabilities.shape[2], sigma)
    divergence = targets.xlogy(targets) - targets * log_of(probabilities.gather(2, rows))
    return masked_mean(divergence.sum(dim=2), valid)


def position_loss(rows: Tensor, reference: Tensor, *, squared: bool = False) -> Tensor:
    """Mean absolute, or squared, distance to the reference in rows."""
    valid = reference.isfinite()
    distances = (rows - reference.where(valid, 0)).abs()
    return masked_mean(distances**2 if squared else distances, valid)


def limits_loss(probabilities: Tensor, rows: Tensor, limits: Tensor) -> Tensor:
    """How unlikely each boundary is to lie within its limits ``(N, 2, S, W)``, NaN where unknown.

    Args:
        probabilities: ``(N, S, H, W)``, with the expectations `rows`.
    """
    height = probabilities.shape[2]
    shallowest, deepest = limits[:, 0].nan_to_num(0), limits[:, 1].nan_to_num(height)
    depth = torch.arange(height, device=rows.device)[:, None]
    within = (depth >= shallowest[:, :, None] - 0.5) & (depth <= deepest[:, :, None] + 0.5)
    surprise = -(probabilities.where(within, 0).sum(dim=2) + LIMITS_DOUBT).clamp(max=1).log()
    distance = (shallowest - rows).relu() + (rows - deepest).relu()
    return masked_mean(surprise + LIMITS_PULL * distance, limits.isfinite().any(dim=1))

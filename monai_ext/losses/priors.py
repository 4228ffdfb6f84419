"""Anatomical priors, which need no labels. `valid` masks broadcast and exclude padding."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from monai_ext.losses.boundary import masked_mean
from monai_ext.topology import depth_below

CURVATURE_QUANTILE = 0.999
POSITION_EPSILON = 1e-4


def order_loss(rows: Tensor, valid: Tensor) -> Tensor:
    """How far boundaries ``(N, S, W)`` lie below their lower neighbours."""
    return masked_mean((rows[:, :-1] - rows[:, 1:]).relu().sum(dim=1, keepdim=True), valid)


def curvature(rows: Tensor, span: int) -> Tensor:
    """The absolute second difference over `span` (δ) columns, divided by δ, on interior columns."""
    half = span // 2
    return (rows[..., : -2 * half] - 2 * rows[..., half:-half] + rows[..., 2 * half :]).abs() / span


def curvature_limits(references: Iterable[np.ndarray], span: int) -> Tensor:
    """κ: the curvature ``(S,)`` that graded boundaries ``(D, S, W)`` almost never exceed."""
    values = [
        [line[line.isfinite()].numpy() for line in curvature(torch.tensor(rows), span).unbind(1)]
        for rows in references
    ]
    by_boundary = (np.concatenate(parts) for parts in zip(*values, strict=True))
    return torch.tensor(
        [np.quantile(line, CURVATURE_QUANTILE) if len(line) else np.inf for line in by_boundary]
    ).float()


def curvature_loss(rows: Tensor, limits: Tensor, valid: Tensor, *, span: int) -> Tensor:
    """Curvature beyond each boundary's limit, where all the columns that it spans are valid."""
    excess = (curvature(rows, span) - limits[:, None]).relu().sum(dim=1, keepdim=True)
    return masked_mean(excess, valid.unfold(-1, 2 * (span // 2) + 1, 1).all(dim=-1))


def lesion_position_loss(lesions: Tensor, tops: Tensor, bottoms: Tensor, valid: Tensor) -> Tensor:
    """Penalise lesions ``(N, K, H, W)`` outside their regions' boundaries ``(N, K, W)``.

    Its gradient reaches both: it shrinks the lesion and moves the boundaries around it.
    """
    height = lesions.shape[2]
    permitted = depth_below(tops, height).sigmoid() - depth_below(bottoms, height).sigmoid()
    penalty = -torch.log1p(-(1 - POSITION_EPSILON) * lesions * (1 - permitted))
    return masked_mean(penalty.sum(dim=1, keepdim=True), valid)

"""The differentiable topology engine: ordering, boundaries to masks, lesion confinement.

Boundaries are ``(N, S, W)`` and masks ``(N, C, H, W)``. A pixel lies below a boundary when its
centre is at or below it. The functions of `layer_maps` apply the same rule to label maps.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from monai_ext.schemes import LabelScheme


class Topology(NamedTuple):
    """The engine's output.

    Attributes:
        rows: ``(N, S, W)`` ordered boundaries, q.
        lesions: ``(N, K, H, W)`` binary lesions inside their regions, L̂.
        factors: ``(N, S + 1 + K, H, W)`` binary and summing to one: the vitreous, the layers and
            the choroid without their lesion pixels, then the lesions.
    """

    rows: Tensor
    lesions: Tensor
    factors: Tensor


def order_boundaries(rows: Tensor) -> Tensor:
    """Keep the deepest boundary and lift each other one to at most the one below it."""
    # A loop, because ONNX has no cumulative minimum.
    ordered = [rows[:, -1]]
    for index in range(rows.shape[1] - 2, -1, -1):
        ordered.insert(0, torch.minimum(rows[:, index], ordered[0]))
    return torch.stack(ordered, dim=1)


def depth_below(rows: Tensor, height: int) -> Tensor:
    """Each pixel's signed distance below each boundary, r − q, as ``(N, S, H, W)``."""
    return torch.arange(height, dtype=rows.dtype, device=rows.device)[:, None] - rows[:, :, None]


def straight_through(hard: Tensor, soft: Tensor) -> Tensor:
    """The value of `hard` with the gradient of `soft`."""
    return hard.to(soft.dtype) + (soft - soft.detach())


def mask_below(rows: Tensor, height: int) -> Tensor:
    """Binary masks of the pixels below each boundary, with a sigmoid's gradient."""
    depth = depth_below(rows, height)
    return straight_through(depth >= 0, torch.sigmoid(depth))


class TopologyEngine(nn.Module):
    """Turn unconstrained boundaries and lesion probabilities into a possible anatomy."""

    tops: Tensor
    bottoms: Tensor

    def __init__(self, scheme: LabelScheme) -> None:
        super().__init__()
        tops, bottoms = torch.tensor(scheme.lesion_regions, dtype=torch.long).view(-1, 2).T
        self.register_buffer("tops", tops.contiguous(), persistent=False)
        self.register_buffer("bottoms", bottoms.contiguous(), persistent=False)

    def regions(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Of boundaries ``(N, S, W)``, those ``(N, K, W)`` over and under each lesion's region."""
        return rows.index_select(1, self.tops), rows.index_select(1, self.bottoms)

    def confine(self, ordered: Tensor, lesions: Tensor) -> Tensor:
        """Binarise lesion probabilities ``(N, K, H, W)`` and clear them outside their regions."""
        top, bottom = (depth_below(edge, lesions.shape[2]) for edge in self.regions(ordered))
        within = straight_through((top >= 0) & (bottom < 0), top.sigmoid() - bottom.sigmoid())
        return straight_through(lesions > 0.5, lesions) * within

    def forward(self, rows: Tensor, lesions: Tensor) -> Topology:
        """Correct boundaries ``(N, S, W)`` and exclusive lesion probabilities ``(N, K, H, W)``."""
        ordered = order_boundaries(rows)
        confined = self.confine(ordered, lesions)
        below = mask_below(ordered, lesions.shape[2])
        regions = torch.cat([1 - below[:, :1], below[:, :-1] - below[:, 1:], below[:, -1:]], dim=1)
        lesion_free = regions * (1 - confined.sum(dim=1, keepdim=True))
        return Topology(ordered, confined, torch.cat([lesion_free, confined], dim=1))

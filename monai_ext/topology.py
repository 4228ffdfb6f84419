"""The differentiable topology engine: ordering, boundaries to masks, lesion confinement.

Boundaries are ``(N, S, W)`` and masks ``(N, C, H, W)``. A pixel lies below a boundary when its
centre is at or below it. `layer_map` and `confine_lesion_map` apply the same rule to label maps.
"""

from typing import NamedTuple

import numpy as np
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


def layer_map(rows: np.ndarray, height: int) -> np.ndarray:
    """Rasterise ordered boundaries ``(S, W, D)`` as ``(H, W, D)`` uint8, 0 outside the retina."""
    count, width, depth = rows.shape
    first_rows = np.ceil(rows).clip(0, height).astype(np.intp)
    steps = np.zeros((depth, height + 1, width), dtype=np.int8)
    columns, bscans = np.ogrid[:width, :depth]
    for index, first_row in enumerate(first_rows, start=1):
        steps[bscans, first_row, columns] += 1 if index < count else 1 - count
    labels = torch.from_numpy(steps[:, :height]).cumsum(dim=1, dtype=torch.int8)
    return labels.numpy().view(np.uint8).transpose(1, 2, 0)


def voxels_in_region(mask: np.ndarray, rows: np.ndarray, region: tuple[int, int]) -> np.ndarray:
    """For each voxel of `mask` ``(H, W, D)``, whether it is between two of `rows` ``(S, W, D)``."""
    by_bscan = mask.transpose(2, 0, 1)
    bscan, row, column = np.unravel_index(np.flatnonzero(by_bscan), by_bscan.shape)
    top, bottom = (rows[index, column, bscan] for index in region)
    return (top <= row) & (row < bottom)


def confine_lesion_map(lesions: np.ndarray, rows: np.ndarray, scheme: LabelScheme) -> np.ndarray:
    """Clear the voxels of a label map ``(H, W, D)`` that lie outside their class's region."""
    confined = lesions.transpose(2, 0, 1).copy()
    bscan, row, column = np.unravel_index(np.flatnonzero(confined != 0), confined.shape)
    regions = np.array(scheme.lesion_regions, dtype=np.intp).reshape(-1, 2)
    top, bottom = regions[confined[bscan, row, column] - 1].T
    outside = (row < rows[top, column, bscan]) | (row >= rows[bottom, column, bscan])
    confined[bscan[outside], row[outside], column[outside]] = 0
    return confined.transpose(1, 2, 0)

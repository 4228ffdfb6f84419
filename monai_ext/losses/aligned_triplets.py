"""The anatomy triplet, with the affine view compared after its warp is accounted for.

The paper's hinge asks only that restyling move the boundaries less than an affine change does,
which is almost always so. Here both views must show the anatomy of the original.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from monai_ext.losses.boundary import boundary_kl_loss, log_of, masked_mean, position_loss

# The largest magnification either way, as a logarithm, and the largest moves at a crop's edge, as
# shares of half its height.
LOG_ZOOM, SHIFT, TILT, BEND = 0.2, 0.15, 0.25, 0.15
# Lesions are rare, so their mean over pixels needs this weight beside the boundaries'.
LESION_WEIGHT = 5.0


class Anchor(NamedTuple):
    """What a view should show.

    Attributes:
        rows: ``(N, S, W)``, NaN where nothing is asked.
        classes: ``(N, 1 + K, H, W)`` one-hot, and all 0 where nothing is asked.
    """

    rows: Tensor
    classes: Tensor


class ColumnWarp(NamedTuple):
    """Mirrors, scales, tilts and bends B-scans so that columns stay columns.

    In coordinates from −1 to 1, the new point (y, x) shows ``(scale·y + offsets[x], columns[x])``.

    Attributes:
        scale: ``(N, 1, 1)``. The others are ``(N, 1, W)``.
    """

    scale: Tensor
    offsets: Tensor
    columns: Tensor
    height: int

    @classmethod
    def random(cls, images: Tensor) -> ColumnWarp:
        """A different warp for each of `images` ``(N, C, H, W)``."""
        count, _, height, width = images.shape
        axial, lateral, shift, tilt, bend = 2 * torch.rand(5, count, 1, 1, device=images.device) - 1
        x = _centres(width, images.device)
        offsets = SHIFT * shift + TILT * tilt * x + BEND * bend * x**2
        return cls((LOG_ZOOM * axial).exp(), offsets, -(LOG_ZOOM * lateral).exp() * x, height)

    def pixels(self, images: Tensor) -> Tensor:
        """Warp ``(N, C, H, W)``, padding with 0."""
        y = self.scale * _centres(self.height, images.device)[:, None] + self.offsets
        grid = torch.stack([self.columns.expand_as(y), y], dim=3)
        return functional.grid_sample(images, grid, align_corners=False)

    def rows(self, rows: Tensor) -> Tensor:
        """Warp boundaries ``(N, S, W)``. They are NaN outside either image."""
        width = rows.shape[2]
        source = ((self.columns + 1) * width / 2 - 0.5).expand_as(rows)
        left = source.floor().clamp(0, max(width - 2, 0)).long()
        right = (left + 1).clamp(max=width - 1)
        y = (2 * rows.gather(2, left).lerp(rows.gather(2, right), source - left) + 1) / self.height
        y = (y - 1 - self.offsets) / self.scale
        seen = (y.abs() < 1) & (self.columns.abs() < 1)
        return ((y + 1) * self.height / 2 - 0.5).where(seen, torch.nan)

    def anchor(self, anchor: Anchor) -> Anchor:
        """What the warped view should show."""
        return Anchor(self.rows(anchor.rows), self.pixels(anchor.classes))


def _centres(count: int, device: torch.device) -> Tensor:
    return (2 * torch.arange(count, device=device) + 1) / count - 1


def anchor_distance(
    anchor: Anchor, probabilities: Tensor, rows: Tensor, classes: Tensor, *, sigma: float
) -> Tensor:
    """The supervised kinds of loss on a view's prediction, with the anchor as their reference."""
    asked, aim = anchor.classes.max(dim=1, keepdim=True)
    surprise = -log_of(classes.gather(1, aim))
    return (
        boundary_kl_loss(probabilities, anchor.rows, sigma=sigma)
        + position_loss(rows, anchor.rows)
        + LESION_WEIGHT * masked_mean(surprise, asked > 0.5)
    )

"""Reconstruction from a style that is measured in the B-scan: the brightness of each region.

A learned style collapses to the scan's overall brightness, and the gradient through a learned
decoder cannot tell an erased cyst from dry tissue. Here each pixel is simply drawn towards the
region whose brightness is nearest its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from monai_ext.topology import Topology, depth_below

# The rows of vitreous and choroid that are painted too. Without them, a retina that is drawn too
# thin would leave no pixel unexplained.
MARGIN_ROWS = 8
# A region's expected brightness counts as this many pixels, so that an absent one has a level.
PRIOR_PIXELS = 20
DARKEST_RETINA = 0.1


class MeasuredStyle(NamedTuple):
    """How bright each of F spatial factors is.

    Attributes:
        levels: ``(N, F, 1, 1)``.
        gain: ``(N, 1, 1, W)``, by which shadows and vignetting scale each column.
        painted: ``(N, 1, H, W)``, 1 on the pixels that were measured.
    """

    levels: Tensor
    gain: Tensor
    painted: Tensor

    def paint(self, factors: Tensor) -> Tensor:
        """The image ``(N, 1, H, W)`` in which each factor has its level."""
        return (factors * self.levels).sum(dim=1, keepdim=True) * self.gain


@torch.no_grad()
def measure_style(
    image: Tensor, topology: Topology, inside: Tensor, *, fluid: Sequence[int]
) -> MeasuredStyle:
    """The style of B-scans ``(N, 1, H, W)`` in and around their retina, without the padding.

    Args:
        fluid: The lesion classes that are expected to be as dark as the vitreous.
    """
    rows = topology.rows
    top, bottom = (depth_below(edge, image.shape[2]) for edge in (rows[:, :1], rows[:, -1:]))
    painted = ((top > -MARGIN_ROWS) & (bottom < MARGIN_ROWS) & inside).to(image.dtype)
    regions = topology.factors * painted
    counts, totals = (part.sum(dim=2, keepdim=True) for part in (regions, regions * image))
    count, total = (part.sum(dim=3, keepdim=True) for part in (counts, totals))
    retina = total.sum(1, keepdim=True) / (count.sum(1, keepdim=True) + 1)
    expected = retina.repeat(1, total.shape[1], 1, 1)
    for plane in fluid:
        expected[:, rows.shape[1] + 1 + plane] = total[:, 0] / (count[:, 0] + 1)
    levels = (total + PRIOR_PIXELS * expected) / (count + PRIOR_PIXELS)
    gain = (totals.sum(1, keepdim=True) + 1) / ((counts * levels).sum(1, keepdim=True) + 1)
    return MeasuredStyle(levels, gain, painted)


def measured_reconstruction_loss(image: Tensor, topology: Topology, style: MeasuredStyle) -> Tensor:
    """The painting's absolute error for each column and boundary, relative to the brightness.

    It is linear in the factors, so its gradient is exactly what a pixel gains by changing region.
    """
    errors = (image - style.levels * style.gain).abs() * style.painted
    pixels = (1, 2, 3)
    brightness = (image * style.painted).sum(pixels) / (style.painted.sum(pixels) + 1)
    by_bscan = (topology.factors * errors).sum(pixels) / brightness.clamp(min=DARKEST_RETINA)
    return by_bscan.sum() / topology.rows.numel()

"""Losses for lesions that were graded on only some B-scans."""

import torch
from torch import Tensor
from torch.nn import functional

from monai_ext.losses.boundary import log_of, masked_mean

# Rows and columns around an incomplete mask's marks that count as graded.
SURROUNDINGS = (6, 3)
# How far a class is ahead of a coarse label's others inside its own region.
REGION_LOGITS = 4.0


def known_pixels(marks: Tensor, graded: Tensor, incomplete: Tensor) -> Tensor:
    """Where each class of `marks` ``(N, K, H, W)`` is known.

    Args:
        graded: ``(N, K)``, the masks that are known throughout.
        incomplete: ``(N, K)``, those known only on their marks and right around them: the outline
            was drawn, and without its outside it would teach only growth.
    """
    near = functional.pad(marks > 0.5, (SURROUNDINGS[1],) * 2 + (SURROUNDINGS[0],) * 2)
    for axis, reach in enumerate(SURROUNDINGS, start=2):
        near = _any_in_window(near, axis, 2 * reach + 1)
    incomplete = incomplete[..., None, None]
    return near & incomplete | graded[..., None, None] & ~incomplete


def _any_in_window(mask: Tensor, axis: int, window: int) -> Tensor:
    """A sliding maximum by doubling, which on a CPU is far faster than pooling."""
    covered = 1
    while shift := min(covered, window - covered):
        length = mask.shape[axis] - shift
        mask = mask.narrow(axis, 0, length) | mask.narrow(axis, shift, length)
        covered += shift
    return mask


def uncut_columns(marks: Tensor) -> Tensor:
    """The columns ``(N, 1, 1, W)`` in which no lesion of `marks` runs off the top or bottom.

    A cyst without its roof looks like the vitreous, and one without its floor like a shadow.
    """
    return (marks[:, :, :1] + marks[:, :, -1:]).sum(dim=1, keepdim=True) < 0.5


def coarse_pixels(marks: Tensor) -> Tensor:
    """The pixels ``(N, H, W)`` that several classes of `marks` ``(N, K, H, W)`` mark alike."""
    if marks.shape[1] < 2:
        return marks.sum(dim=1) < 0
    share = marks.amax(dim=1, keepdim=True)
    return ((marks == share).sum(dim=1, dtype=torch.uint8) > 1) & (share[:, 0] > 0)


@torch.no_grad()
def resolve_coarse_marks(
    marks: Tensor, coarse: Tensor, logits: Tensor, regions: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """Share out each coarse pixel among its classes, by where it lies and by the prediction.

    Args:
        marks: ``(N, K, H, W)``.
        coarse: ``(P, 3)``, the indices of `coarse_pixels`.
        logits: ``(N, K, H, W)``, without the background's.
        regions: The rows ``(N, K, W)`` over and under each class's region.
    """
    if not len(coarse):
        return marks
    sample, row, column = coarse.unbind(dim=1)
    pixels = sample, slice(None), row, column
    marked = marks[pixels]
    share = marked.amax(dim=1, keepdim=True)
    scores = logits[pixels].where(marked == share, -torch.inf)
    if regions:
        top, bottom = (edge[sample, :, column] for edge in regions)
        scores += REGION_LOGITS * ((top <= row[:, None]) & (row[:, None] < bottom))
    resolved = marks.clone()
    resolved[pixels] = share * scores.softmax(dim=1)
    return resolved


def lesion_dice_loss(
    predicted: Tensor,
    reference: Tensor,
    valid: Tensor,
    *,
    smoothing: float = 1.0,
    weights: Tensor | float = 1.0,
) -> Tensor:
    """Dice loss pooled over the batch, averaged over the classes present in its reference.

    Args:
        predicted: ``(N, K, H, W)``, without the background, which may hide ungraded lesions.
        reference: The same shape.
        valid: Broadcasts to that shape; true where the class was graded.
        smoothing: In pixels. It keeps a class with only a speck in the batch from ruling the step.
        weights: ``(K,)``, by which each class's loss is multiplied.
    """
    predicted, reference = predicted.where(valid, 0), reference.where(valid, 0)
    pooled = (0, 2, 3)
    size = reference.sum(pooled)
    shared = (predicted * reference).sum(pooled)
    dice = (2 * shared + smoothing) / (predicted.sum(pooled) + size + smoothing)
    return masked_mean(weights * (1 - dice), size > 0)


def graded_cross_entropy(
    background: Tensor, lesions: Tensor, reference: Tensor, valid: Tensor
) -> Tensor:
    """Cross-entropy in which the background and the ungraded classes count as one class.

    Args:
        background: ``(N, 1, H, W)`` probabilities, and `lesions` the other ``(N, K, H, W)``.
        reference: As `lesions`, and 0 where it is not `valid`.
    """
    merged = background[:, 0] + lesions.masked_fill(valid, 0).sum(dim=1)
    rest = (1 - reference.sum(dim=1)).clamp(min=0)
    likelihood = (reference * log_of(lesions)).sum(dim=1) + rest * log_of(merged)
    return masked_mean(-likelihood, valid.any(dim=1))

"""Dice loss for lesions that were graded on only some B-scans."""

from torch import Tensor

from monai_ext.losses.boundary import masked_mean


def lesion_dice_loss(predicted: Tensor, reference: Tensor, valid: Tensor) -> Tensor:
    """Dice loss pooled over the batch, averaged over the classes present in its reference.

    Args:
        predicted: ``(N, K, H, W)``, without the background, which may hide ungraded lesions.
        reference: The same shape.
        valid: Broadcasts to that shape; true where the class was graded.
    """
    predicted, reference = predicted.where(valid, 0), reference.where(valid, 0)
    pooled = (0, 2, 3)
    size = reference.sum(pooled)
    dice = (2 * (predicted * reference).sum(pooled) + 1) / (predicted.sum(pooled) + size + 1)
    return masked_mean(1 - dice, size > 0)

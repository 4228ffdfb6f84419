"""Supervised losses for lesions that were graded on only some B-scans."""

from torch import Tensor
from torch.nn import functional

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


def lesion_entropy_loss(predicted: Tensor, reference: Tensor, valid: Tensor) -> Tensor:
    """Binary cross-entropy of each class where it was graded, with the arguments of the above.

    Unlike Dice, it learns from batches without lesions, and keeps doubtful pixels near one half.
    """
    predicted, reference = predicted.nan_to_num().where(valid, 0), reference.where(valid, 0)
    entropy = functional.binary_cross_entropy(predicted, reference.clamp(0, 1), reduction="none")
    return masked_mean(entropy, valid)

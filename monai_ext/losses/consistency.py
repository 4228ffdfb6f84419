"""Losses that need no labels, on logits ``(N, C, ...)``, and the ramp that brings them in."""

import math
from collections.abc import Mapping, Sequence
from itertools import permutations

import torch
from torch import Tensor
from torch.nn import functional

from monai_ext.losses.weighting import Weighting

# In voxels. It keeps a speck in a batch without lesions from ruling the step.
SMOOTHING = 100.0
# In logits, so that a pseudo-label is a lesion from a probability of 0.3. Decoders that have seen
# few labels doubt most fluid, and at one half they would teach each other to overlook it.
LESION_HEAD_START = 0.85


def sharpen(logits: Tensor, temperature: float) -> Tensor:
    """Soft pseudo-labels; for two classes, the paper's y^(1/T) / (y^(1/T) + (1 − y)^(1/T))."""
    return (logits / temperature).softmax(dim=1)


def mutual_consistency_loss(
    logits: Sequence[Tensor], *, temperature: float, detach: bool = False
) -> Tensor:
    """Squared error between each decoder's probabilities and each other's pseudo-labels.

    Args:
        logits: From at least two decoders. Their ordered pairs are summed.
        detach: Send no gradient through the pseudo-labels.
    """
    outputs = [
        (z.softmax(dim=1), sharpen(z.detach() if detach else z, temperature)) for z in logits
    ]
    pairs = permutations(outputs, 2)
    return torch.stack([functional.mse_loss(own, label) for (own, _), (_, label) in pairs]).sum()


def disagreement_loss(
    logits: Sequence[Tensor], opinions: Sequence[Tensor], *, temperature: float
) -> Tensor:
    """Each decoder's squared error against the others' pseudo-label, relative to the lesions' size.

    The paper divides by the number of voxels, nearly all of which are background that every decoder
    gets right. Here those count for nothing, and each decoder's term runs from 0 to 1.

    Args:
        logits: From at least two decoders. Their terms are summed.
        opinions: The logits from which pseudo-labels are made, for the same decoders.
    """
    total, terms = torch.stack(list(opinions)).sum(dim=0), []
    for own, opinion in zip(logits, opinions, strict=True):
        lesions = own.softmax(dim=1)[:, 1:]
        others = (total - opinion) / (len(opinions) - 1)
        others[:, 0] -= LESION_HEAD_START
        label = sharpen(others, temperature)[:, 1:]
        size = lesions.square().sum() + label.square().sum()
        terms.append(functional.mse_loss(lesions, label, reduction="sum") / (size + SMOOTHING))
    return torch.stack(terms).sum()


def certain_voxels(probabilities: Tensor, progress: float) -> Tensor:
    """Where entropy is under a limit that rises from ¾ to all of its maximum, ``(N, 1, ...)``."""
    limit = (0.75 + 0.25 * gaussian_ramp(progress)) * math.log(probabilities.shape[1])
    return torch.special.entr(probabilities).sum(dim=1, keepdim=True) < limit


def gaussian_ramp(progress: float) -> float:
    """exp(−5·(1 − t)²), which stays at 1 from t = 1."""
    return math.exp(-5 * (1 - min(progress, 1)) ** 2)


class ConsistencyRampUp(Weighting):
    """Constant weights, but that of ``"consistency"`` rises along a Gaussian.

    Args:
        ramp_share: The share of training after which it has its full weight.
    """

    def __init__(self, weights: Mapping[str, float], *, ramp_share: float = 0.4) -> None:
        super().__init__(weights)
        self.ramp_share = ramp_share

    def forward(self, progress: float) -> dict[str, float]:
        ramp = gaussian_ramp(progress / self.ramp_share) if self.ramp_share else 1.0
        weights = self.base_weights.items()
        return {name: weight * (ramp if name == "consistency" else 1) for name, weight in weights}

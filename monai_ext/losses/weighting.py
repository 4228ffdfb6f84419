"""Rules that weigh the terms of an objective."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class Weighting(nn.Module):
    """Constant weights, and the interface of every rule. Terms without one are left out."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        super().__init__()
        self.base_weights = {name: weight for name, weight in weights.items() if weight}

    def forward(self, progress: float) -> dict[str, float]:
        """The weights when the share `progress` of training is done."""
        return self.base_weights

    def end_epoch(self, means: Mapping[str, float]) -> None:
        """Take note of the epoch's mean of each term that had valid entries."""


class SoftAdapt(Weighting):
    """Loss-weighted SoftAdapt (Heydari et al., 2019), updated once an epoch.

    A term with recent mean f and slope s gets α ∝ f·exp(β·s), mixed with the uniform weight as
    (1 − ρ)·α + ρ/n. Alone, α is nearly proportional to f and so silences the small priors.

    Args:
        weights: A fixed scale for each term, applied before the rule. All 1 in the paper.
        uniform_share: ρ; 0 is the published rule.
    """

    last: Tensor
    before_last: Tensor

    def __init__(
        self, weights: Mapping[str, float], *, beta: float = 0.1, uniform_share: float = 0.5
    ) -> None:
        super().__init__(weights)
        self.beta = beta
        self.uniform_share = uniform_share
        self.register_buffer("last", torch.full((len(self.base_weights),), torch.nan))
        self.register_buffer("before_last", self.last.clone())

    def forward(self, progress: float) -> dict[str, float]:
        slope = self.last - self.before_last
        mean = (self.last + self.before_last) / 2
        scores = (mean.log() + self.beta * slope).nan_to_num(nan=-torch.inf, neginf=-torch.inf)
        uniform = torch.full_like(mean, 1 / len(mean))
        adapted = scores.softmax(dim=0) if scores.isfinite().any() else uniform
        shares = torch.lerp(adapted, uniform, self.uniform_share).tolist()
        scales = self.base_weights.items()
        return {name: scale * share for (name, scale), share in zip(scales, shares, strict=True)}

    def end_epoch(self, means: Mapping[str, float]) -> None:
        for index, (name, scale) in enumerate(self.base_weights.items()):
            if name in means:
                self.before_last[index] = self.last[index]
                self.last[index] = scale * means[name]

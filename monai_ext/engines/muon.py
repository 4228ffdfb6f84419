"""Muon (Jordan et al., 2024) for convolutional networks."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# Jordan's quintic. Five rounds bring all but the tiniest singular values within 0.35 of 1.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ROUNDS = 5


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values moved towards 1, by rounds on its rows' Gram matrix."""
    constant, linear, square = NEWTON_SCHULZ
    gram = matrix @ matrix.T
    power = gram.trace().clamp(min=1e-14)
    gram /= power
    mixing = torch.eye(len(gram), device=gram.device) * power.rsqrt()
    for remaining in reversed(range(ROUNDS)):
        factor = torch.addmm(gram, gram, gram, beta=linear, alpha=square)
        factor.diagonal().add_(constant)
        mixing = factor @ mixing
        if remaining:
            gram = factor @ gram @ factor
    return mixing @ matrix


def _mixes_space_and_channels(weight: Tensor) -> bool:
    return math.prod(weight.shape[2:]) > 1 and min(weight.shape[:2]) > 1


class Muon(torch.optim.AdamW):
    """Moves convolution kernels along their orthogonalised momentum, and the rest by AdamW.

    PyTorch's own Muon takes only matrices, and computes in bfloat16, which most CPUs emulate.
    """

    def __init__(
        self, params: Iterable[Tensor], *, momentum: float = 0.95, **adamw_settings: Any
    ) -> None:
        weights = list(params)
        others = [weight for weight in weights if not _mixes_space_and_channels(weight)]
        kernels = [weight for weight in weights if _mixes_space_and_channels(weight)]
        groups: list[dict[str, Any]] = [
            {"params": others},
            {"params": kernels, "momentum": momentum},
        ]
        super().__init__(groups, foreach=True, **adamw_settings)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """One update. It uses up the kernels' gradients, so that AdamW passes them by."""
        group = self.param_groups[1]
        for kernel in group["params"]:
            if kernel.grad is None:
                continue
            state = self.state[kernel]
            if not state:  # AdamW expects a step count in every state that it loads.
                state.update(step=torch.zeros(()), velocity=torch.zeros_like(kernel))
            state["velocity"].lerp_(kernel.grad, 1 - group["momentum"])
            direction = kernel.grad.lerp_(state["velocity"], group["momentum"]).movedim(1, -1)
            update = orthogonalised(direction.flatten(1)).view(direction.shape).movedim(-1, 1)
            kernel.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])
            kernel.grad = None
        super().step()

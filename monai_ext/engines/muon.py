"""Muon (Jordan et al., 2024) for convolutional networks."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, cast

import torch
from torch import Tensor

# Jordan's quintic. Five rounds bring all but the tiniest singular values within 0.35 of 1.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ROUNDS = 5


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Matrices of equally many rows, with their singular values moved towards 1.

    The rounds work on all their rows' Gram matrices at once, which spares a GPU many small tasks.
    """
    constant, linear, square = NEWTON_SCHULZ
    gram = torch.stack([matrix @ matrix.T for matrix in matrices])
    power = gram.diagonal(dim1=1, dim2=2).sum(dim=1).clamp(min=1e-14).view(-1, 1, 1)
    gram /= power
    mixing = torch.eye(gram.shape[1], device=gram.device) * power.rsqrt()
    for remaining in reversed(range(ROUNDS)):
        factor = torch.baddbmm(gram, gram, gram, beta=linear, alpha=square)
        factor.diagonal(dim1=1, dim2=2).add_(constant)
        mixing = factor @ mixing
        if remaining:
            gram = factor @ gram @ factor
    return [own @ matrix for own, matrix in zip(mixing, matrices, strict=True)]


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
        moving = sorted((k for k in group["params"] if k.grad is not None), key=len)
        for _, equally_wide in groupby(moving, key=len):
            self._move(list(equally_wide), group)
        super().step()

    def _move(self, kernels: list[Tensor], group: dict[str, Any]) -> None:
        for kernel in kernels:
            if not self.state[kernel]:  # AdamW expects a step count in every state that it loads.
                self.state[kernel].update(step=torch.zeros(()), velocity=torch.zeros_like(kernel))
        velocities = [self.state[kernel]["velocity"] for kernel in kernels]
        gradients = [cast(Tensor, kernel.grad) for kernel in kernels]
        torch._foreach_lerp_(velocities, gradients, 1 - group["momentum"])
        torch._foreach_lerp_(gradients, velocities, group["momentum"])
        directions = [gradient.movedim(1, -1) for gradient in gradients]
        flat = orthogonalised([direction.flatten(1) for direction in directions])
        updates = [u.view_as(d).movedim(-1, 1) for u, d in zip(flat, directions, strict=True)]
        torch._foreach_mul_(kernels, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_sub_(kernels, updates, alpha=group["lr"])
        for kernel in kernels:
            kernel.grad = None

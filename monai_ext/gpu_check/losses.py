"""Checks of an objective's loss terms and gradients."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from monai.networks.utils import eval_mode
from torch import Tensor

from monai_ext.gpu_check.finding import Difference, Finding
from monai_ext.gpu_check.setups import (
    CPU,
    DrawingOnCpu,
    relative_difference,
    timed,
    training_config,
)
from monai_ext.inference.bundles import build
from monai_ext.precision import forcing_dtype

# Each objective's bundle, overlays and settings.
OBJECTIVES: dict[str, tuple[str, list[str], Mapping[str, Any]]] = {
    "sd_retinanet": ("sd_retinanet", [], {}),
    "triplets": ("sd_retinanet", ["triplets.json", "reconstruction.json"], {}),
    "pixel_unet": ("sd_retinanet", ["pixel_unet.json"], {"initial_bundle": None}),
    "fluid_3d": ("fluid_3d", [], {}),
    "mean_teacher": ("fluid_3d", ["mean_teacher.json"], {"initial_bundle": None}),
}
# Of the worst term, and of the whole gradient.
EXACT_LIMITS, REDUCED_LIMITS = (0.002, 0.02), (0.1, 0.4)
# A term is compared with itself, or with this share of the total if that is more.
LEAST_SHARE = 0.01
# What the loss is multiplied by under float16, until the gradient no longer overflows.
LOSS_SCALES = (1024, 32, 1)


class Step(NamedTuple):
    """A batch's weighted loss terms, and their sum's gradient."""

    terms: dict[str, float]
    gradient: Tensor
    seconds: float


def check_losses(name: str, dtype: torch.dtype, device: torch.device, scratch: Path) -> Finding:
    """One batch's terms and gradient, against the CPU's float32."""
    expected, found = _expected(name, scratch), _step(name, dtype, device, scratch)
    floor = LEAST_SHARE * sum(map(abs, expected.terms.values()))
    gaps = {
        term: abs(found.terms.get(term, math.nan) - value) / max(abs(value), floor)
        for term, value in expected.terms.items()
    }
    worst = max(gaps, key=lambda term: (math.isnan(gaps[term]), gaps[term]))
    limits = EXACT_LIMITS if dtype == torch.float32 else REDUCED_LIMITS
    differences = [
        Difference(f"{worst}, the worst of {len(gaps)} terms,", gaps[worst], limits[0]),
        Difference("gradient", relative_difference(found.gradient, expected.gradient), limits[1]),
    ]
    return Finding(differences, expected.seconds, found.seconds)


@cache
def _expected(name: str, scratch: Path) -> Step:
    return _step(name, torch.float32, CPU, scratch)


def _step(name: str, dtype: torch.dtype, device: torch.device, scratch: Path) -> Step:
    bundle, overlays, settings = OBJECTIVES[name]
    is_reduced = dtype != torch.float32
    config = training_config(
        bundle, *overlays, device=device, scratch=scratch, amp=is_reduced, **settings
    )
    with forcing_dtype(dtype):
        trainer = build(config, "train#trainer")
        objective, weights = trainer.objective.train(), trainer.weighting(1.0)
        batch = {key: part.to(device) for key, part in build(config, "train#dataset")[0].items()}

        def differentiate(scale: int, *, seeded: bool) -> tuple[dict[str, float], Tensor]:
            objective.zero_grad()
            torch.manual_seed(0)
            with DrawingOnCpu() if seeded else nullcontext():
                terms = {
                    n: weights[n] * term for n, term in objective(batch).items() if n in weights
                }
            (torch.stack(list(terms.values())).sum() * scale).backward()
            parts = [w.grad.flatten() for w in objective.parameters() if w.grad is not None]
            return {n: term.item() for n, term in terms.items()}, torch.cat(parts).cpu() / scale

        for scale in LOSS_SCALES if dtype == torch.float16 else [1]:
            terms, gradient = differentiate(scale, seeded=True)
            if gradient.isfinite().all():
                break
        seconds = timed(lambda: differentiate(1, seeded=False), warm=True)[1]
        with eval_mode(objective):
            objective.preview(batch)
    return Step(terms, gradient, seconds)

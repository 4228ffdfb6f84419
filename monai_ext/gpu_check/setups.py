"""The shipped bundles' training configs on simulated eyes, and a fair way to compare devices."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from monai.bundle.config_parser import ConfigParser
from torch.overrides import TorchFunctionMode

from monai_ext.data.phantom import simulated_cases
from monai_ext.inference.bundle_files import TRAIN
from monai_ext.inference.bundles import load_bundle

CPU = torch.device("cpu")
AXIAL_UM = 3.87
EYES: dict[str, Any] = {"shape": (496, 256, 5), "spacing_um": (AXIAL_UM, 22.66, 250.0)}
RANDOM_DRAWS = ("rand", "randn", "rand_like", "randn_like", "dropout", "dropout2d", "dropout3d")


def training_config(
    bundle: str, *overlays: str, device: torch.device, scratch: Path, **settings: Any
) -> ConfigParser:
    """Fine-tuning of the shipped weights, without a teacher or MLflow unless `settings` say so."""
    unlabelled = simulated_cases(1, first_seed=102, labelled=False, **EYES)
    graded = simulated_cases(2, first_seed=100, **EYES)
    config = load_bundle(bundle, TRAIN, *overlays, device=device)
    handlers = [one for one in config["train#handlers"] if one["_target_"].endswith("RunFolder")]
    defaults = {
        "initial_bundle": bundle,
        "teacher_bundle": None,
        "train_cases": graded + unlabelled,
        "val_cases": [],
        "cache_dir": scratch / "cache",
        "learning_rate": 0.0005,
        "num_workers": 0,
        "train#handlers": handlers if "output_dir" in settings else [],
    }
    config.update(defaults | settings)
    torch.manual_seed(0)
    return config


def all_weights(module: torch.nn.Module) -> torch.Tensor:
    """A copy of its parameters in one vector, on their device."""
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def timed[Value](work: Callable[[], Value], *, warm: bool = False) -> tuple[Value, float]:
    """The result, which `work` must bring to the CPU, and the seconds that it takes once warm."""
    if not warm:
        work()
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def relative_difference(found: torch.Tensor, expected: torch.Tensor) -> float:
    """The length of the difference, as a share of the length of what was expected."""
    return float((found.double() - expected.double()).norm() / expected.double().norm())


class DrawingOnCpu(TorchFunctionMode):
    """Takes random numbers from the CPU's generator, as a GPU's gives others for the same seed."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if getattr(func, "__name__", None) not in RANDOM_DRAWS or kwargs.get("p") == 0:
            return func(*args, **kwargs)
        if args and torch.is_tensor(like := args[0]):
            drawn = func(like.to(CPU, torch.float32).contiguous(), *args[1:], **kwargs)
            return drawn.to(like)
        device = kwargs.pop("device", None)
        return func(*args, **kwargs).to(device or CPU)

"""The device and the reduced precision in which networks run."""

import os

import torch


def default_device() -> torch.device:
    """A CUDA device when there is one, under ``torchrun`` this rank's own, else the CPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


def autocast_dtype(device: torch.device) -> torch.dtype:
    """The fastest type that the device computes natively."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def autocast(device: torch.device, *, enabled: bool = True) -> torch.autocast:
    """Mixed precision where the device gains from it."""
    dtype = autocast_dtype(device)
    reduced = enabled and dtype != torch.float32
    return torch.autocast(device.type, dtype=dtype if reduced else None, enabled=reduced)

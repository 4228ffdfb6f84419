"""The device and the reduced precision in which networks run."""

import copy
import logging
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import nn

from monai_ext.errors import InputError

DEVICE_VARIABLE = "RETINASEG_DEVICE"
LEAST_FREE_BYTES = 2**29
# The compute capability from which NVIDIA's GPUs have bfloat16.
AMPERE = 8

logger = logging.getLogger(__name__)
_forced_dtypes: list[torch.dtype] = []


def default_device() -> torch.device:
    """The device that ``RETINASEG_DEVICE`` names, or else a GPU that can run, or else the CPU."""
    return choose_device(os.environ.get(DEVICE_VARIABLE) or "auto")


def choose_device(request: torch.device | str) -> torch.device:
    """Check that a device can run networks, and make its float32 as exact as the CPU's.

    Args:
        request: ``"cpu"``, ``"cuda"`` (under ``torchrun`` this rank's own GPU), ``"cuda:N"``,
            ``"mps"``, or ``"auto"`` for CUDA if it can run and the CPU otherwise.

    Raises:
        InputError: If the device is unknown or cannot run.
    """
    if (name := str(request).lower()) == "auto":
        return _best_device()
    kind, colon, number = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (colon and not number.isdecimal()):
        raise InputError(f"{request}: no such device; give auto, cpu, cuda, cuda:N or mps")
    if kind == "cpu":
        return torch.device("cpu")
    device = torch.device(kind, int(number)) if number else _own_gpu(kind)
    if fault := _fault(device):
        raise InputError(f"{request} cannot be used: {fault}; mend that, or give --device cpu")
    # TensorFloat-32 keeps three digits, too few for a boundary's row.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    return device


@cache  # So that it explains itself once.
def _best_device() -> torch.device:
    if not (fault := _fault(gpu := _own_gpu("cuda"))):
        return choose_device(gpu)
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_hidden and (torch.cuda.device_count() or shutil.which("nvidia-smi")):
        logger.warning("Using the CPU, as the GPU cannot be used: %s", fault)
    return torch.device("cpu")


def _own_gpu(kind: str) -> torch.device:
    count = torch.cuda.device_count() if kind == "cuda" else 1
    return torch.device(kind, int(os.environ.get("LOCAL_RANK", 0)) % max(count, 1))


@cache  # Later, this process's own tensors would count against the free memory.
def _fault(device: torch.device) -> str | None:
    """Why a GPU cannot run, in one line."""
    if device.type == "cuda" and not torch.backends.cuda.is_built():
        return "this PyTorch was built without CUDA"
    if device.type == "cuda" and device.index >= (count := torch.cuda.device_count()):
        return f"the last GPU is cuda:{count - 1}" if count else "PyTorch finds no GPU or no driver"
    try:
        with warnings.catch_warnings(action="ignore"):  # They repeat the fault at length.
            _try_out(device)
            if device.type == "cuda" and torch.cuda.mem_get_info(device)[0] < LEAST_FREE_BYTES:
                return "its memory is full"
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0]
        return (
            "this PyTorch was not built for so old or new a GPU" if "no kernel" in cause else cause
        )
    return None


def _try_out(device: torch.device) -> None:
    ones = torch.ones((1, 1, 3, 3), device=device)
    nn.functional.conv2d(ones, ones @ ones).item()


def copy_to_cpu[Network: nn.Module](network: Network) -> Network:
    """A copy on the CPU, made without taking any of a GPU's memory."""
    tensors = {id(buffer): buffer.to("cpu", copy=True) for buffer in network.buffers()}
    tensors |= {id(w): nn.Parameter(w.detach().to("cpu", copy=True)) for w in network.parameters()}
    return copy.deepcopy(network, tensors)


def autocast_dtype(device: torch.device) -> torch.dtype:
    """The fastest type that the device computes natively."""
    if _forced_dtypes:
        return _forced_dtypes[-1]
    if device.type == "cuda":
        is_recent = torch.cuda.get_device_capability(device)[0] >= AMPERE
        return torch.bfloat16 if is_recent else torch.float16
    is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32


@contextmanager
def forcing_dtype(dtype: torch.dtype) -> Iterator[None]:
    """Compute as a device would whose fastest type is `dtype`, in order to check that path."""
    _forced_dtypes.append(dtype)
    try:
        yield
    finally:
        _forced_dtypes.pop()


def autocast(device: torch.device, *, enabled: bool = True) -> torch.autocast:
    """Mixed precision where the device gains from it."""
    dtype = autocast_dtype(device)
    reduced = enabled and dtype != torch.float32
    return torch.autocast(device.type, dtype=dtype if reduced else None, enabled=reduced)

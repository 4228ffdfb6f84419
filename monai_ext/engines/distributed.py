"""Joining the process group that ``torchrun`` describes."""

import torch
from torch import distributed

from monai_ext.precision import default_device


def join_process_group() -> None:
    """Use NCCL with one GPU for each rank, or gloo on CPUs."""
    if torch.cuda.is_available():
        torch.cuda.set_device(default_device())
    distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")

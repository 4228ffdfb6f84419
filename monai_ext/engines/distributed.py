"""Joining the process group that ``torchrun`` describes."""

import os

import torch
from torch import distributed


def join_process_group() -> None:
    """Use NCCL with one GPU for each rank, or gloo on CPUs."""
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")

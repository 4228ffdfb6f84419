"""The processes of a training: the workers that build batches, and ``torchrun``'s ranks."""

import os
import shutil
import socket
from pathlib import Path

import torch
from torch import Tensor, distributed

from monai_ext.cohort.ranks import PATIENCE, Ranks
from monai_ext.precision import choose_device, default_device

# More would only take memory: so many build batches faster than a GPU takes its steps.
MOST_WORKERS = 12
# On Linux a worker's batches wait there, and a container may have only 64 MB of it.
SHARED_MEMORY, SHARED_BYTES_PER_WORKER = Path("/dev/shm"), 2**26


def default_workers(device: torch.device) -> int:
    """A GPU waits for batches, so the spare cores build them. On a CPU all cores are busy."""
    if device.type == "cpu":
        return 0
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [MOST_WORKERS, (cores or 1) // ranks_here - 1]
    if SHARED_MEMORY.is_dir():
        limits.append(
            shutil.disk_usage(SHARED_MEMORY).free // SHARED_BYTES_PER_WORKER // ranks_here
        )
    return max(min(limits), 0)


def join_process_group(device: torch.device | str | None = None) -> None:
    """Use NCCL if it is installed and every rank has a GPU of its own, and gloo otherwise.

    The other ranks wait for as long as the first one validates.
    """
    device = choose_device(device) if device else default_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # The ranks must agree, also when one of them has fallen back to its CPU.
    store, rank, size = next(distributed.rendezvous("env://", timeout=PATIENCE))
    can_use_nccl = device.type == "cuda" and distributed.is_nccl_available()
    store.set(f"gpu/{rank}", f"{socket.gethostname()} {device}" if can_use_nccl else "none")
    gpus = {store.get(f"gpu/{other}") for other in range(size)} - {b"none"}
    distributed.init_process_group(
        "nccl" if len(gpus) == size else "gloo",
        store=distributed.PrefixStore("training", store),
        rank=rank,
        world_size=size,
        timeout=PATIENCE,
    )


def sum_over_ranks(figures: Tensor) -> Tensor:
    """Add up a small CPU tensor. Ignite's own sum takes it to a GPU even if that is not in use."""
    if not distributed.is_initialized():
        return figures
    ranks = Ranks(distributed.get_rank(), distributed.get_world_size())
    return torch.stack(ranks.gather(figures)).sum(dim=0)

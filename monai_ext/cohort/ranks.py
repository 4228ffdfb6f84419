"""Sharing a cohort among the processes that ``torchrun`` starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

import torch.distributed as dist

# Ranks meet only at the start and the end, and one may finish long before another.
PATIENCE = timedelta(days=7)


class Ranks(NamedTuple):
    """This process's place among `size`."""

    rank: int = 0
    size: int = 1

    def gather[Value](self, value: Value) -> list[Value]:
        """Wait for all ranks and return the value of each."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values


@contextmanager
def join_ranks() -> Iterator[Ranks]:
    """Join the other ranks, if there are any."""
    starts_group = "TORCHELASTIC_RUN_ID" in os.environ and not dist.is_initialized()
    if starts_group:
        dist.init_process_group("gloo", timeout=PATIENCE)
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else Ranks()
    finally:
        if starts_group:
            dist.destroy_process_group()

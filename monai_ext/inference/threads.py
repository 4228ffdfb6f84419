"""Giving each core its own B-scans."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import torch


def share_out(work: Callable[[Iterator[int]], None], count: int, *, device: torch.device) -> None:
    """Have each of PyTorch's CPU threads run `work`, drawing from the indices below `count`.

    PyTorch would split every small operation among the cores, which then wait for whichever of them
    is busy reading or writing a file.
    """
    indices, threads = iter(range(count)), torch.get_num_threads()
    if device.type != "cpu" or not 1 < threads <= count:
        work(indices)
        return

    def alone() -> None:
        torch.get_num_threads()  # A thread's first use would reset its count.
        torch.set_num_threads(1)
        work(indices)

    try:
        with ThreadPoolExecutor(threads) as pool:
            for worker in [pool.submit(alone) for _ in range(threads)]:
                worker.result()
    finally:
        torch.set_num_threads(threads)  # It is also the default for later threads.

"""Clocks, and rows of Markdown."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from monai_ext.inference.bundles import find_bundle

COMMAND = Path(sys.executable).with_name("retinaseg")
CPU_CLOCK_VARIABLE = "RETINASEG_BENCHMARK_CPU"
NOT_TIMED = "–"


class Cost(NamedTuple):
    seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gb:.1f} GB"


def clock() -> float:
    """The time on the wall or, with ``--cpu``, that of this process and of all that it started."""
    if CPU_CLOCK_VARIABLE not in os.environ:
        return time.perf_counter()
    spent = time.process_time() + sum(os.times()[2:4])
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            spent += sum(child.cpu_times()[:4])
    return spent


def seconds(action: Callable[..., object], *arguments: object, **options: object) -> float:
    start = clock()
    action(*arguments, **options)
    return clock() - start


def peak_gb(pid: int) -> float:
    """The process's own peak so far. getrusage would also count its parent's memory at the fork."""
    _, _, rest = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")
    return int(rest.split()[0]) * 1024 / 1e9 if rest else 0.0


def process(*command: object) -> Cost:
    """Run a whole process."""
    start, peak = clock(), 0.0
    child = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while child.poll() is None:
        peak = max(peak, peak_gb(child.pid))
        time.sleep(0.02)
    if child.returncode:
        sys.exit(child.stderr.read().decode())
    return Cost(clock() - start, peak)


def bundle_runner(bundle: str, **settings: object) -> Cost:
    config = find_bundle(bundle) / "configs" / "inference.json"
    options = [f"--{key}={value}" for key, value in settings.items()]
    return process(sys.executable, "-m", "monai.bundle", "run", "--config_file", config, *options)


def header(*cells: str) -> None:
    row(cells[0], cells[1:])
    print("|---" * len(cells) + "|")


def table(title: str, columns: Mapping[str, Mapping[str, object]]) -> None:
    """Print columns that hold their cells by the name of the row."""
    header(title, *columns)
    for name in dict.fromkeys(
        name for cells in sorted(columns.values(), key=len)[::-1] for name in cells
    ):
        row(name, (cells.get(name, NOT_TIMED) for cells in columns.values()))


def row(name: str, cells: Iterable[object]) -> None:
    texts = (f"{cell:.2f} s" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join([name, *texts]), "|", flush=True)

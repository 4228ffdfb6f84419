"""Clocks, and rows of Markdown."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import psutil

from monai_ext.inference.bundles import find_bundle

COMMAND = Path(sys.executable).with_name("retinaseg")


class Cost(NamedTuple):
    seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gb:.1f} GB"


def seconds(action: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def peak_gb(pid: int) -> float:
    """The process's own peak so far. getrusage would also count its parent's memory at the fork."""
    _, _, rest = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")
    return int(rest.split()[0]) * 1024 / 1e9 if rest else 0.0


def process(*command: object) -> Cost:
    """Run a whole process."""
    start, peak = time.perf_counter(), 0.0
    child = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while child.poll() is None:
        peak = max(peak, peak_gb(child.pid))
        time.sleep(0.02)
    if child.returncode:
        sys.exit(child.stderr.read().decode())
    return Cost(time.perf_counter() - start, peak)


def bundle_runner(bundle: str, **settings: object) -> Cost:
    config = find_bundle(bundle) / "configs" / "inference.json"
    options = [f"--{key}={value}" for key, value in settings.items()]
    return process(sys.executable, "-m", "monai.bundle", "run", "--config_file", config, *options)


def header(*cells: str) -> None:
    row(cells[0], cells[1:])
    print("|---" * len(cells) + "|")


def row(name: str, cells: Iterable[object]) -> None:
    texts = (f"{cell:.2f} s" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join([name, *texts]), "|", flush=True)

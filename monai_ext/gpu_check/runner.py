"""Running the checks so that no failure, crash or hang of one hides the others."""

import gc
import logging
import multiprocessing
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from monai_ext.errors import InputError
from monai_ext.gpu_check.finding import HEADER, Finding
from monai_ext.gpu_check.ranks import check_ranks
from monai_ext.precision import autocast_dtype, choose_device

Check = Callable[[torch.device, Path], Finding]

BUNDLES = ("sd_retinanet", "fluid_3d")
LIMIT_S = 180
MOST_THREADS = 8


def check_gpu(gpu: str = "cuda", words: Sequence[str] = ()) -> None:
    """Print a table of the checks whose names hold any of `words`, or of all.

    Raises:
        InputError: If the device cannot run, or any check fails.
    """
    began, device = time.monotonic(), choose_device(gpu)
    checks, groups = _named(words, _checks(device)), _named(words, _groups(device))
    if not checks and not groups:
        raise InputError(f"no check is named {' or '.join(words)}; try segment, losses or train")
    model = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    threads = min(torch.get_num_threads(), MOST_THREADS)
    print(f"{model}, against float32 on {threads} CPU threads, with PyTorch {torch.__version__}")
    print(HEADER, flush=True)
    failed = 0
    with (
        tempfile.TemporaryDirectory(prefix="retinaseg-", ignore_cleanup_errors=True) as scratch,
        ThreadPoolExecutor() as background,
    ):
        # Ranks spend nearly all their time on starting up.
        training = {
            name: background.submit(check_ranks, *group, Path(scratch), limit_s=LIMIT_S)
            for name, group in groups.items()
        }
        alone = run_checks(checks, device, Path(scratch))
        for findings in (alone, ((name, run.result()) for name, run in training.items())):
            for name, finding in findings:
                print(finding.line(name), flush=True)
                failed += not finding.passed
    count = len(checks) + len(groups)
    print(f"{count - failed} of {count} checks passed in {time.monotonic() - began:.0f} s")
    if failed:
        raise InputError(f"{device} failed {failed} of the checks; give --device cpu to avoid it")


def _named[Value](words: Sequence[str], every: Mapping[str, Value]) -> dict[str, Value]:
    return {name: one for name, one in every.items() if not words or any(w in name for w in words)}


def _checks(device: torch.device) -> dict[str, Check]:
    older = [torch.float16] if device.type == "cuda" else []
    dtypes = {
        str(dtype).removeprefix("torch."): dtype
        for dtype in (torch.float32, autocast_dtype(device), *older)
    }
    checks: dict[str, Check] = {}

    def add(name: str, function: str, *arguments: object) -> None:
        checks[name] = partial(_call, function, *arguments)

    for objective in ("sd_retinanet", "triplets", "fluid_3d"):
        for name, dtype in dtypes.items():
            add(f"losses of {objective}, {name}", "losses.check_losses", objective, dtype)
    for objective in ("pixel_unet", "mean_teacher"):
        add(f"losses of {objective}, float32", "losses.check_losses", objective, torch.float32)
    add("teacher", "inference.check_teacher")
    for bundle in BUNDLES:
        add(f"resume {bundle} across devices", "training.check_resuming", bundle)
    for bundle in BUNDLES:
        for name, dtype in dtypes.items():
            add(f"segment with {bundle}, {name}", "inference.check_segmenting", bundle, dtype)
        if device.type == "cuda":
            add(f"segment with {bundle}, memory full", "inference.check_full_memory", bundle)
    for bundle in BUNDLES:
        for name, dtype in list(dtypes.items())[1:] or dtypes.items():
            add(f"train {bundle}, {name}, a step", "training.check_steps", bundle, dtype)
    return checks


def _groups(device: torch.device) -> dict[str, tuple[str, int, str]]:
    """The backend, the number of ranks and the device of each check under ``torchrun``."""
    groups = {}
    if device.type != "mps":
        groups["ranks: 2 on this device, over gloo"] = "gloo", 2, str(device)
    if device.type == "cuda" and torch.distributed.is_nccl_available():
        count = torch.cuda.device_count()
        groups[f"ranks: {count}, one on each GPU, over NCCL"] = "nccl", count, "cuda"
    return groups


def _call(function: str, *arguments: object) -> Finding:
    """Import a check only in the process that runs it, as MONAI takes seconds to load."""
    module, name = function.split(".")
    return getattr(import_module(f"{__package__}.{module}"), name)(*arguments)


def run_checks(
    checks: Mapping[str, Check], device: torch.device, scratch: Path
) -> Iterator[tuple[str, Finding]]:
    """Run them in another process, which is replaced if one ends it, hangs or spoils the GPU."""
    left, context = dict(checks), multiprocessing.get_context("spawn")
    while left:
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_work, args=([*left.values()], device, scratch, sender))
        process.start()
        sender.close()
        try:
            for name in list(left):
                del left[name]
                finding, goes_on = _receive(receiver)
                yield name, finding
                if not goes_on:
                    break
        finally:
            process.kill()
            process.join()


def _receive(receiver: Connection) -> tuple[Finding, bool]:
    try:
        if receiver.poll(LIMIT_S):
            return receiver.recv()
    except EOFError, BrokenPipeError:
        return Finding(error="its process crashed"), False
    return Finding(error=f"it took over {LIMIT_S} s"), False


def _work(checks: Sequence[Check], device: torch.device, scratch: Path, sender: Connection) -> None:
    _set_up_process()
    for check in checks:
        try:
            sender.send((check(device, scratch), True))
        except Exception as error:
            traceback.print_exc()
            sender.send((Finding.of_error(error), _still_runs(device)))


def _set_up_process() -> None:
    multiprocessing.set_start_method(None, force=True)  # Workers start as in any training.
    torch.set_num_threads(min(torch.get_num_threads(), MOST_THREADS))
    gc.disable()
    import_module("monai")
    gc.freeze()
    gc.enable()
    logging.disable(logging.WARNING)


def _still_runs(device: torch.device) -> bool:
    try:
        return torch.ones(1, device=device).item() == 1
    except RuntimeError:
        return False

"""Each bundle's training step, beside the same network and losses with PyTorch's defaults."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context
from statistics import median
from unittest.mock import patch

import torch

from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import header, row, seconds
from monai_ext.data.phantom import simulated_cases
from monai_ext.inference.bundles import build, load_bundle

STEPS = 9
BUNDLES = ("sd_retinanet", "fluid_3d")


def time_steps(inputs: Inputs, bundle: str, *, plain: bool) -> tuple[float, float]:
    """The median time to build a batch, and to learn from it."""
    shape = (496, 512, 5)
    cases = simulated_cases(3, shape=shape) + simulated_cases(1, shape=shape, labelled=False)
    config = load_bundle(
        bundle,
        "train.json",
        train_cases=cases,
        val_cases=[],
        cache_dir=inputs.folder / "cache",
        amp=not plain,
        **{"train#handlers": []},
    )
    with patch("monai_ext.engines.trainer.reuse_freed_memory") if plain else nullcontext():
        trainer, dataset = build(config, "train#trainer"), build(config, "train#dataset")
    if plain:
        trainer.objective.to(memory_format=torch.contiguous_format)
    loading = median(seconds(dataset.__getitem__, step) for step in range(STEPS))
    trainer.state.iteration = 1
    batches = (dataset[step] for step in range(STEPS))
    return loading, median(seconds(trainer._iteration, trainer, batch) for batch in batches)


def time_bundles(inputs: Inputs, *, plain: bool) -> list[tuple[float, float]]:
    return [time_steps(inputs, bundle, plain=plain) for bundle in BUNDLES]


def run(inputs: Inputs) -> None:
    # A process each, since tuning the allocator cannot be undone.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        jobs = [pool.submit(time_bundles, inputs, plain=plain) for plain in (False, True)]
        timings = [job.result() for job in jobs]
    header("Training step", "Time", "Plain float32", "Ratio", "Share of data loading")
    for bundle, (loading, fast), (_, plain) in zip(BUNDLES, *timings, strict=True):
        cells = [f"{fast * 1000:.0f} ms", f"{plain * 1000:.0f} ms", f"{plain / fast:.1f}"]
        row(f"`{bundle}`", [*cells, f"{loading / (loading + fast):.0%}"])

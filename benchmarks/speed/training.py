"""Each bundle's training step, beside the same network and losses in plain float32."""

from statistics import median

import torch

from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import header, row, seconds
from monai_ext.data.public import simulated_cases
from monai_ext.inference.bundles import build, load_bundle

STEPS = 16
# As many classes as the shipped weights have, from those that simulated eyes are graded for.
LESIONS = {
    "sd_retinanet": {"fluid": ["ILM", "IB-RPE"], "PED": ["IB-RPE", "BM"]},
    "fluid_3d": {"fluid": []},
}


def time_steps(inputs: Inputs, bundle: str, *, plain: bool) -> tuple[float, float]:
    """The median time to build a batch, and to learn from it."""
    shape = (496, 512, 5)
    cases = simulated_cases(3, shape=shape) + simulated_cases(1, shape=shape, labelled=False)
    settings = {"amp": False, "optimizer#fused": False} if plain else {}
    config = load_bundle(
        bundle,
        "train.json",
        train_cases=cases,
        cache_dir=inputs.folder / "cache",
        **{"train#handlers": [], "lesions": LESIONS[bundle], **settings},
    )
    trainer, dataset = build(config, "train#trainer"), build(config, "train#dataset")
    if plain:
        trainer.objective.to(memory_format=torch.contiguous_format)
    loading = median(seconds(dataset.__getitem__, step) for step in range(STEPS))
    trainer.state.iteration = 1
    batches = (dataset[step] for step in range(STEPS))
    return loading, median(seconds(trainer._iteration, trainer, batch) for batch in batches)


def run(inputs: Inputs) -> None:
    header("Training step", "Time", "Plain float32", "Ratio", "Share of data loading")
    for bundle in LESIONS:
        (loading, fast), (_, plain) = (time_steps(inputs, bundle, plain=p) for p in (False, True))
        cells = [f"{fast * 1000:.0f} ms", f"{plain * 1000:.0f} ms", f"{plain / fast:.1f}"]
        row(f"`{bundle}`", [*cells, f"{loading / (loading + fast):.0%}"])

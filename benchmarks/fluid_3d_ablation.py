"""The paper's Table 4 at a small, equal budget: neither part, attention, mutual learning, both.

    python benchmarks/fluid_3d_ablation.py OUT [--dataset-dir DATA] [--steps N] [--seed N]

Without DATA, which holds ``duke-dme`` and ``cirrus-edema``, only simulated eyes are used. Every run
takes the same steps on the same labelled patches. A control has mutual learning's three decoders
without its loss. Finished runs in OUT are reused.
"""

import argparse
import json
import time
from pathlib import Path

from monai.bundle import create_workflow

from monai_ext.inference.bundles import find_bundle

CONFIGS = find_bundle("fluid_3d") / "configs"
DESIGNS = {
    "neither": ["supervised.json"],
    "attention": ["attention_only.json"],
    "mutual": ["mutual_only.json"],
    "both": [],
    "control": ["no_consistency.json"],
}
COLUMNS = ("dice", "jaccard", "hd95_voxels", "asd_voxels")


def train_and_score(folder: Path, overlays: list[str], settings: dict) -> dict[str, float]:
    """The final weights' overall figures on the test cases, and the CPU time of training."""
    result = folder / "figures.json"
    if not result.exists():
        files = [str(CONFIGS / name) for name in ("train.json", *overlays)]
        workflow = create_workflow(config_file=files, output_dir=str(folder), **settings)
        trainer = workflow.parser.get_parsed_content("train#trainer")
        start = time.process_time()
        trainer.run()
        cpu_s = time.process_time() - start
        files.append(str(CONFIGS / "evaluate.json"))
        weights = str(folder / "models" / "model.pt")
        create_workflow(
            config_file=files, output_dir=str(folder), weights=weights, **settings
        ).run()
        overall = json.loads((folder / "evaluation.json").read_text())["overall"]
        result.write_text(json.dumps({**overall, "cpu_s": cpu_s}))
    return json.loads(result.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--dataset-dir")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    root = options.output_dir.resolve()
    shared = {
        "epochs": 1,
        "steps_per_epoch": options.steps,
        "seed": options.seed,
        "cache_dir": str(root / "cache"),
    }
    data = {
        "simulated_10": ("simulated.json", {"labelled_eyes": 2}),
        "simulated_25": ("simulated.json", {"labelled_eyes": 5}),
    }
    if options.dataset_dir:
        data = {"duke": ("duke.json", {"dataset_dir": options.dataset_dir}), **data}
    rows = [f"{'':26}" + "".join(f"{column:>13}" for column in (*COLUMNS, "cpu_s"))]
    for name, (overlay, settings) in data.items():
        for design, overlays in DESIGNS.items():
            folder = root / f"{name}_{design}_steps{options.steps}_seed{options.seed}"
            figures = train_and_score(folder, [overlay, *overlays], shared | settings)
            values = [figures.get(f"{column}/fluid", float("nan")) for column in COLUMNS]
            cells = "".join(f"{value:13.3f}" for value in values)
            rows.append(f"{name:14}{design:12}{cells}{figures['cpu_s']:13.0f}")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()

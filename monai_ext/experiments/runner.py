"""Running a named experiment from start to table."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from monai_ext.errors import writing_to
from monai_ext.experiments.adapting import adapting
from monai_ext.experiments.protocol import Overlay, find_protocol, merge_overlays, read_protocol
from monai_ext.experiments.runs import Trial
from monai_ext.extras import needing
from monai_ext.inference.bundles import find_bundle


def run_experiment(
    experiment: str | Path,
    output_dir: str | Path,
    *,
    dataset_dir: str | Path | None = None,
    overlays: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
    seeds: Sequence[int] | None = None,
) -> Path:
    """Train and score what is not yet done in `output_dir`, and return the page of tables.

    Args:
        experiment: A shipped experiment's name, or a definition's file.
        overlays: Config files that follow the experiment's base, before its conditions and methods.
        settings: Config overrides, applied after `overlays`.
        seeds: In place of the experiment's.
    """
    with needing("experiments"):
        from monai_ext.experiments.plots import write_plots
        from monai_ext.experiments.tables import gather_scores, write_tables
    path, root = find_protocol(experiment), Path(output_dir).resolve()
    protocol = read_protocol(path)
    bundle = find_bundle(protocol.bundle)
    folders = [bundle / "configs", path.parent, Path()]
    data = {"dataset_dir": str(Path(dataset_dir).resolve())} if dataset_dir else {}
    base: list[Overlay] = ["train.json", {"tracking_uri": None}, *protocol.base, *overlays]
    base.append({**data, **(settings or {})})
    runs = []
    for seed, fold, condition, method in product(
        dict.fromkeys(seeds or protocol.seeds),
        protocol.folds,
        protocol.conditions,
        protocol.methods,
    ):
        own = [*protocol.conditions[condition], *protocol.methods[method]]
        config = merge_overlays([*base, *own, {"fold": fold, "seed": seed}], folders)
        tests = {n: merge_overlays([config, *test], folders) for n, test in protocol.tests.items()}
        runs.append(adapting(Trial(condition, method, fold, seed, bundle, config, tests, root)))

    with writing_to(folder := root / path.stem):
        for number, run in enumerate(runs, start=1):
            print(f"Run {number} of {len(runs)}: {run.name}", flush=True)
            run.train()
            for test in protocol.tests:
                run.scores(test)
        scores = gather_scores(protocol, runs)
        pictures = write_plots(folder, protocol, runs, scores)
        return write_tables(folder, protocol, scores, pictures)

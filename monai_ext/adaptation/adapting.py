"""``retinaseg adapt``: a bundle's own fine-tuning, from a lab's folders to a verdict."""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai_ext.adaptation.evidence import Verdict
from monai_ext.adaptation.holding_out import FOLDS, hold_out, is_graded, is_held_out
from monai_ext.adaptation.page import PAGE, write_page
from monai_ext.adaptation.schedule import fit_steps, measure_pace
from monai_ext.data.curation import curate
from monai_ext.data.datalist import Entry, read_entries, write_entries
from monai_ext.data.prepared import remove_cache
from monai_ext.engines.fine_tuning import CONFIGS
from monai_ext.engines.run_folder import IDENTITY, is_complete
from monai_ext.errors import InputError, raising_input_errors
from monai_ext.inference.bundles import build, find_bundle, load_bundle, load_workflow

DATALIST, CACHE = "adaptation_datalist.json", "cache"
WITHOUT_LABELS = {
    "validate#evaluator#_target_": "monai_ext.adaptation.steadiness.SteadinessEvaluator",
    "validate#evaluator#metrics": [
        {"_target_": "monai_ext.metrics.disagreement.Disagreement"},
        {"_target_": "monai_ext.metrics.flagged_columns.FlaggedColumns"},
    ],
}


def adapt(
    sources: Sequence[str | Path],
    output_dir: str | Path,
    *,
    minutes: float | None = None,
    bundle: str | Path = "sd_retinanet",
    **overrides: Any,
) -> Verdict:
    """Fine-tune `bundle` into `output_dir`, or resume doing so, and write its page.

    Args:
        minutes: About how long it may take. By default the bundle's schedule decides.
        overrides: Settings of the training config.
    """
    began, folder, start = time.monotonic(), Path(output_dir), find_bundle(bundle)
    _check_folder(folder, sources)
    scheme = build(load_bundle(start), "scheme")
    entries, graded = curate(sources, scheme=scheme, folds=FOLDS, self_taught=True)
    entries = hold_out([entry.rebased(Path.cwd(), None) for entry in entries])
    held_out = list(filter(is_held_out, entries))
    counts = ", ".join(f"{name} {count}" for name, count in (+graded).items())
    print(f"{len(entries)} scans, {len(held_out)} held out. Graded B-scans: {counts or 'none'}")

    settings = {
        "datalist": folder / DATALIST,
        "fold": 0,
        "output_dir": folder,
        "cache_dir": folder / CACHE,
        "initial_bundle": start,
        "teacher_bundle": start,
        **({} if is_graded(held_out[0]) else WITHOUT_LABELS),
        **overrides,
    }
    config = load_bundle(start, *CONFIGS, **settings)
    schedule = {key: config[key] for key in ("epochs", "steps_per_epoch")}
    if (folder / IDENTITY).is_file():
        schedule = _earlier_schedule(folder, entries, start)
    else:
        write_entries(folder / DATALIST, entries)
        if minutes:
            pace = measure_pace(config)
            seconds = max(60 * minutes - (time.monotonic() - began), 60 * minutes / 2)
            schedule["steps_per_epoch"] = math.ceil(fit_steps(seconds, pace) / schedule["epochs"])
    if not is_complete(folder):
        print("Training {epochs} epochs of {steps_per_epoch} steps".format(**schedule), flush=True)
        with raising_input_errors():
            workflow = load_workflow(start, *CONFIGS, **settings | schedule)
            workflow.initialize()
            workflow.run()
    steps = schedule["epochs"] * schedule["steps_per_epoch"]
    verdict = write_page(folder, start=start, entries=entries, steps=steps)
    remove_cache(folder / CACHE)
    return verdict


def _check_folder(folder: Path, sources: Sequence[str | Path]) -> None:
    if (folder / PAGE).is_file():
        raise InputError(f"{folder}: this adaptation is complete; choose another folder")
    if not (folder / DATALIST).is_file() and any(folder.glob("[!.]*")):
        raise InputError(f"{folder}: it holds other files; choose a new folder")
    if any(folder.resolve().is_relative_to(Path(source).resolve()) for source in sources):
        raise InputError(f"{folder}: it lies inside a SOURCE; choose a folder outside")


def _earlier_schedule(folder: Path, entries: Sequence[Entry], start: Path) -> dict[str, int]:
    """The schedule of the run that is resumed, as timing it again would give another."""
    run = json.loads((folder / IDENTITY).read_bytes())
    if read_entries(folder / DATALIST) != entries or run["initial_bundle"] != str(start):
        raise InputError(
            f"{folder}: it holds an adaptation with other scans, labels or another --bundle; "
            "repeat its command to resume it, or choose another folder"
        )
    return {key: run[key] for key in ("epochs", "steps_per_epoch")}

"""What makes two trainings the same run: their settings, their data and their number of ranks."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import ignite.distributed as idist

from monai_ext.data.cases import Case
from monai_ext.inference.workflow import RunningConfig
from monai_ext.io.guards import naming_failures
from monai_ext.io.readers import FORMAT_BY_SUFFIX, companions
from monai_ext.io.source import split_suffix

# Where things lie, and what runs and records them. These may differ when a run is resumed.
INCIDENTAL = (
    "bundle_root",
    "dataset_dir",
    "datalist",
    "output_dir",
    "cache_dir",
    "tracking_uri",
    "save_execute_config",
    "device",
    "amp",
    "num_workers",
)
DATA, RANKS = "data_hash", "number of processes"
LONGEST_QUOTED_VALUE = 40


def data_hash(training: Sequence[Case], validation: Sequence[Case]) -> str:
    """SHA-256 of the cases and of their files' content, wherever those lie."""

    def describe(value: Any) -> Any:
        return _content(value) if isinstance(value, Path) else repr(value)

    cases = [[asdict(case) for case in side] for side in (training, validation)]
    return hashlib.sha256(json.dumps(cases, default=describe).encode()).hexdigest()


def _content(path: Path) -> list[str]:
    with naming_failures(path):
        if path.is_dir():
            files = sorted(filter(Path.is_file, path.glob("[!.]*")))
        else:
            kind = FORMAT_BY_SUFFIX.get(split_suffix(path)[1])
            files = [path, *(companions(path, kind) if kind else [])]
        return [_file_hash(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


@cache
def _file_hash(path: Path, *stamp: int) -> str:
    """Read once for each size and time, as experiments ask for every run."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def run_identity(config: RunningConfig, data_hash: str) -> dict[str, Any]:
    """Every setting on which the trainer depends, once it is built."""
    settings = config.settings(["train#trainer"], without=INCIDENTAL)
    return settings | {DATA: data_hash, RANKS: idist.get_world_size()}


def differences(earlier: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Name what has changed, with its earlier value if that is short."""
    changes = []
    for key in earlier.keys() | current.keys():
        if earlier.get(key) != current.get(key):
            value = json.dumps(earlier.get(key))
            quoted = f" ({value})" if len(value) <= LONGEST_QUOTED_VALUE else ""
            name = key.replace("::", "#") + quoted
            changes.append("set of scans, labels or folds" if key == DATA else name)
    return sorted(changes)

"""Trials that adapt a trained model through ``retinaseg adapt``, as a lab would."""

import hashlib
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from monai.bundle.config_parser import ConfigParser

from monai_ext.adaptation.adapting import adapt
from monai_ext.adaptation.page import PAGE
from monai_ext.data.cases import FileCase
from monai_ext.data.datalist import Entry, MaskEntry, write_entries
from monai_ext.engines.run_identity import data_hash
from monai_ext.errors import InputError
from monai_ext.experiments.runs import Trial
from monai_ext.inference.bundles import build
from monai_ext.io.label_maps import write_label_map

KEY = "adaptation"


@dataclass(frozen=True, kw_only=True)
class Lab:
    """The scans that a lab has, and the few of them that it has graded.

    Attributes:
        sets: Lists of cases. Their labels are withheld, except on the scans that are drawn.
        diagnosis: If given, the lab has only the cases with this one.
        graded: So many scans keep their `masks`. Each is of another patient.
        masks: The names of the labels. A scan can be drawn only if the first marks something.
        seed: Of the draw.
        unidentified: A patient's name that stands for many. Those scans are never held out.
    """

    sets: Sequence[Sequence[FileCase]] = field(repr=False)
    diagnosis: str | None = None
    graded: int = 0
    masks: Sequence[str] = ()
    seed: int = 0
    unidentified: str | None = None

    @property
    def cases(self) -> list[FileCase]:
        return [case for case in chain(*self.sets) if self.diagnosis in (None, case.diagnosis)]

    def write(self, folder: Path) -> Path:
        """Store the masks and a data list of all scans in `folder`, and return the list."""
        cases = self.cases
        entries = [
            Entry(
                patient=case.patient,
                scan=case.scan,
                split="train" if case.patient == self.unidentified else None,
            )
            for case in cases
        ]
        drawn: set[str] = set()
        for index in np.random.default_rng(self.seed).permutation(len(cases)):
            case = cases[index]
            wanted = len(drawn) < self.graded and case.patient not in drawn
            if wanted and (masks := self._write_masks(case, folder)):
                entries[index].lesions = masks
                drawn.add(case.patient)
        if len(drawn) < self.graded:
            raise InputError(f"only {len(drawn)} patients have {self.masks}, not {self.graded}")
        write_entries(path := folder / "datalist.json", entries)
        return path

    def _write_masks(self, case: FileCase, folder: Path) -> dict[str, MaskEntry]:
        if not set(self.masks) <= case.lesions.keys():
            return {}
        scan, annotation = case.load()
        if not annotation.lesions[self.masks[0]].mask.any():
            return {}
        files = {name: folder / f"{case.scan.stem}-{name}.nii.gz" for name in self.masks}
        folder.mkdir(parents=True, exist_ok=True)
        for name, file in files.items():
            write_label_map(file, annotation.lesions[name].mask.view(np.uint8), scan.geometry)
        return {name: MaskEntry(file=file) for name, file in files.items()}


@dataclass(frozen=True)
class AdaptingTrial(Trial):
    """Adapts the model of `start` to the config's `Lab`, with that bundle's default settings."""

    start: Trial

    @cached_property
    def lab(self) -> Lab:
        return build(ConfigParser(deepcopy(self.config)), KEY)

    @cached_property
    def folder(self) -> Path:
        """Where it is adapted. It is a bundle with its page afterwards."""
        content = (self.start.folder.name, self.lab, data_hash(self.lab.cases, ()))
        digest = hashlib.sha256(repr(content).encode()).hexdigest()[:10]
        return self.root / "runs" / f"adapted-{self.lab.graded}-graded-seed-{self.seed}-{digest}"

    def train(self) -> None:
        """Train the starting model, and start or resume adapting it, unless that is complete."""
        if not (self.folder / PAGE).is_file():
            self.start.train()
            source = self.lab.write(self.root / "labs" / self.folder.name)
            print(*adapt([source], bundle=self.start.folder, seed=self.seed, **self._places))


def adapting(trial: Trial) -> Trial:
    """The trial that a config with the key ``adaptation`` stands for; any other stays as it is.

    The rest of the config trains one model for all seeds. A `Lab` under that key then adapts it,
    and null leaves it as it is.
    """
    if KEY not in trial.config:
        return trial

    def shared(config: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in config.items() if key != KEY} | {"seed": 0}

    tests = {name: shared(config) for name, config in trial.tests.items()}
    start = replace(trial, config=shared(trial.config), tests=tests)
    if trial.config[KEY] is None:
        return start
    return AdaptingTrial(**{f.name: getattr(trial, f.name) for f in fields(trial)}, start=start)

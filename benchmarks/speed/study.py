"""A large study, in which every visit is a link to one result."""

import os
import shutil
from dataclasses import replace
from datetime import date, timedelta
from itertools import product
from pathlib import Path

from benchmarks.speed.inputs import Inputs
from benchmarks.speed.review import time_browsing
from benchmarks.speed.timing import header, row, seconds
from monai_ext.cohort.provenance import PROVENANCE, Provenance
from monai_ext.cohort.table import updating_tables

PATIENTS, VISITS = 200, 12


def fill_study(result: Path, output_dir: Path) -> None:
    provenance = Provenance.read(result)
    for patient, visit in product(range(PATIENTS), range(VISITS)):
        folder = output_dir / f"P{patient:03}_month{visit}"
        day = date(2024, 1, 1) + timedelta(30 * visit)
        keys = {"patient": f"P{patient:03}", "visit": f"month {visit}", "date": str(day)}
        shutil.copytree(result, folder, copy_function=os.link, ignore=lambda *_: [PROVENANCE])
        (folder / PROVENANCE).write_text(replace(provenance, keys=keys).to_text(), encoding="utf-8")


def write_tables(output_dir: Path) -> None:
    with updating_tables(output_dir):
        pass


def run(inputs: Inputs) -> None:
    fill_study(inputs.result("Spectralis"), study := inputs.new_folder())
    header(f"{PATIENTS} patients with {VISITS} visits", "Time")
    row("Writing the tables and `index.html` from all results", [seconds(write_tables, study)])
    for task, taken in time_browsing(study).items():
        row(task, [taken])

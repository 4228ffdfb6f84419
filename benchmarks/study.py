"""CPU time for the tables and the page of a large study, and for saving a correction in it.

    python benchmarks/study.py RESULT OUT [--patients 200] [--visits 12]

The files of one result folder are linked into a folder of OUT for each visit, which is left for a
browser to open.
"""

import argparse
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, timedelta
from itertools import product
from pathlib import Path

from monai_ext.cohort.corrections import save_correction
from monai_ext.cohort.provenance import PROVENANCE, Provenance
from monai_ext.cohort.result import read_result
from monai_ext.cohort.table import update_tables, updating_tables
from monai_ext.measurements.change import measure_change


@contextmanager
def timed(task: str) -> Iterator[None]:
    start = time.process_time()
    yield
    print(f"{task}: {time.process_time() - start:.2f} s")


def fill_study(result: Path, output_dir: Path, patients: int, visits: int) -> Path:
    """Return the last of the result folders."""
    provenance = Provenance.read(result)
    for patient, visit in product(range(patients), range(visits)):
        folder = output_dir / f"P{patient:03}_month{visit}"
        day = date(2024, 1, 1) + timedelta(30 * visit)
        keys = {"patient": f"P{patient:03}", "visit": f"month {visit}", "date": str(day)}
        # The last is corrected, which would touch every link to its files.
        copy = shutil.copy2 if (patient, visit) == (patients - 1, visits - 1) else os.link
        shutil.copytree(result, folder, copy_function=copy, ignore=lambda *_: [PROVENANCE])
        (folder / PROVENANCE).write_text(replace(provenance, keys=keys).to_text(), encoding="utf-8")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("result", type=Path, help="a result with a known eye")
    parser.add_argument("output_dir", type=Path, help="a new folder on the same disk")
    parser.add_argument("--patients", type=int, default=200)
    parser.add_argument("--visits", type=int, default=12)
    options = parser.parse_args()
    last = fill_study(**vars(options))

    with timed("Tables and page, reading every result"), updating_tables(options.output_dir):
        pass
    with timed("Opening a result"):
        result = read_result(last)
        rows = result.visit.segmentation.rows.copy()
    with timed("One visit's change, which equal visits need only once"):
        measure_change(result.visit.measurements.maps, result.visit.measurements.maps)
    rows[-1, :, rows.shape[2] // 2] += 2
    with timed("Saving a correction, with its report"):
        save_correction(result, rows=rows, tables=False)
    with timed("Tables and page after that"):
        update_tables(options.output_dir)


if __name__ == "__main__":
    main()

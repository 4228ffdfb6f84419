"""Make a large study, and give the CPU time for measuring all its changes.

    python benchmarks/study.py RESULT OUT [--patients 200] [--visits 12]

The files of one result folder are linked into a folder of OUT for each visit, which is left for
benchmarks/review.py.
"""

import argparse
import os
import shutil
import time
from dataclasses import replace
from datetime import date, timedelta
from itertools import product
from pathlib import Path

from monai_ext.cohort.provenance import PROVENANCE, Provenance
from monai_ext.cohort.table import updating_tables


def fill_study(result: Path, output_dir: Path, patients: int, visits: int) -> None:
    provenance = Provenance.read(result)
    for patient, visit in product(range(patients), range(visits)):
        folder = output_dir / f"P{patient:03}_month{visit}"
        day = date(2024, 1, 1) + timedelta(30 * visit)
        keys = {"patient": f"P{patient:03}", "visit": f"month {visit}", "date": str(day)}
        # The last is corrected, which would touch every link to its files.
        copy = shutil.copy2 if (patient, visit) == (patients - 1, visits - 1) else os.link
        shutil.copytree(result, folder, copy_function=copy, ignore=lambda *_: [PROVENANCE])
        (folder / PROVENANCE).write_text(replace(provenance, keys=keys).to_text(), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("result", type=Path, help="a result with a known eye")
    parser.add_argument("output_dir", type=Path, help="a new folder on the same disk")
    parser.add_argument("--patients", type=int, default=200)
    parser.add_argument("--visits", type=int, default=12)
    options = parser.parse_args()
    fill_study(**vars(options))
    start = time.process_time()
    with updating_tables(options.output_dir):
        pass
    print(f"Tables and page, with every change measured: {time.process_time() - start:.2f} s")


if __name__ == "__main__":
    main()

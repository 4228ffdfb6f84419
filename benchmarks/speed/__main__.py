"""Time retinaseg on an idle Linux machine, from a clone with the development install.

python -m benchmarks.speed [--only PART...] [--sizes SIZE...] [--scans SCAN...] [--cache DIR]
"""

import argparse
import os
import tempfile
import time
from importlib import import_module
from pathlib import Path

from benchmarks.speed.inputs import SIZES, Inputs
from benchmarks.speed.timing import CPU_CLOCK_VARIABLE

PARTS = ("cohort", "overhead", "interfaces", "tasks", "study", "readers", "training")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument(
        "--scans", nargs="+", type=Path, default=[], help="496×768×61 volumes for the cohort"
    )
    parser.add_argument("--cache", type=Path, help="keep the generated inputs here for later runs")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    options = parser.parse_args()
    if options.cpu:
        os.environ[CPU_CLOCK_VARIABLE] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        cache = options.cache or Path(scratch, "cache")
        inputs = Inputs(Path(scratch), options.scans, cache.resolve(), options.sizes)
        for part in options.only:
            print(f"\n## {part}\n", flush=True)
            start = time.perf_counter()
            import_module(f"benchmarks.speed.{part}").run(inputs)
            print(f"\n(This part took {time.perf_counter() - start:.0f} s.)", flush=True)


if __name__ == "__main__":
    main()

"""Time retinaseg on an idle Linux machine, from a clone with the development install.

python -m benchmarks.speed [--only PART...] [--scans SCAN...]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed import cohort, interfaces, readers, tasks, training
from benchmarks.speed.inputs import Inputs

PARTS = {
    module.__name__.rpartition(".")[2]: module.run
    for module in (cohort, training, interfaces, tasks, readers)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--scans", nargs="+", type=Path, default=[], help="496×768×61 volumes for the cohort"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        inputs = Inputs(Path(scratch), options.scans)
        for part in options.only:
            print(f"\n## {part}\n", flush=True)
            PARTS[part](inputs)


if __name__ == "__main__":
    main()

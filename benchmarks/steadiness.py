"""Check on Duke volumes that the fovea is steady, and that vessels tell one eye from another.

    python benchmarks/steadiness.py DUKE_DIR/Subject_*.mat [--bundle NAME_OR_DIR]

Duke has one visit an eye. Its even and its odd B-scans stand in for two, as they share no place.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np

from monai_ext.inference.bundles import load_segmenter
from monai_ext.io.reading import read_scan
from monai_ext.measurements.en_face import Axis
from monai_ext.measurements.summary import Measurements, measure
from monai_ext.measurements.vessels import Pattern, match_vessels, vessel_pattern


def gamma(power: float) -> Callable[[np.ndarray], np.ndarray]:
    """Another grey scale."""
    return np.rint(255 * np.linspace(0, 1, 256) ** power).astype(np.uint8).take


VARIANTS = {
    "As it is": np.asarray,
    "Mirrored": lambda image: image[:, ::-1],
    "Cropped": lambda image: image[:, 30:-7, 4:-1],
    "Gamma 0.75": gamma(0.75),
    "Gamma 1.3": gamma(1.3),
}


def half_pattern(measurements: Measurements, first: int) -> Pattern:
    """The vessels in every second B-scan."""
    maps, kept = measurements.maps, np.s_[..., first::2]
    positions_um = maps.layout.bscans.centres_um[kept]
    grid = maps.layout._replace(bscans=Axis.around(positions_um - positions_um[0]))
    return vessel_pattern(maps.vessels[kept], maps.valid[kept], grid)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("volumes", nargs="+", type=Path)
    parser.add_argument("--bundle", default="sd_retinanet")
    options = parser.parse_args()
    segmenter, halves = load_segmenter(options.bundle), []

    print(f"| Central thickness µm | {' | '.join(VARIANTS)} |\n|{'---|' * (len(VARIANTS) + 1)}")
    for path in options.volumes:
        scan = read_scan(path)
        variants = (replace(scan, image=vary(scan.image)) for vary in VARIANTS.values())
        results = [measure(variant, segmenter(variant)) for variant in variants]
        cells = [f"{result.central_subfield_thickness_um or np.nan:.0f}" for result in results]
        print(f"| {path.stem} | {' | '.join(cells)} |", flush=True)
        halves.append([half_pattern(results[0], first) for first in (0, 1)])

    pairs = {
        "one eye": halves,
        "two eyes": [(one[0], other[1]) for one, other in combinations(halves, 2)],
    }
    for name, patterns in pairs.items():
        if strengths := [match_vessels(*pair).strength for pair in patterns]:
            print(f"\nVessels of {name} match with {min(strengths):.1f} to {max(strengths):.1f}")


if __name__ == "__main__":
    main()

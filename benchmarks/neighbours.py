"""What neighbouring B-scans add to a 3D model's fluid Dice on Duke's graded B-scans.

python benchmarks/neighbours.py DUKE_DIR/Subject_0{1,3,5}.mat [--bundle NAME_OR_DIR]
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_ext.data.cases import DukeCase
from monai_ext.inference.bundles import load_segmenter
from monai_ext.margins import remove_margins
from monai_ext.volume import Scan

# Each graded B-scan is segmented between two neighbours on either side.
OFFSETS = np.arange(-2, 3)
MOTION_ROWS, NOISE_LEVELS = 8, 25


def stacks(scan: Scan, centre: int, rng: np.random.Generator) -> dict[str, tuple[np.ndarray, int]]:
    """Each setting's B-scans ``(D, H, W)``, and the number of B-scans from one to the next."""

    def around(step: int) -> np.ndarray:
        indices = (centre + step * OFFSETS).clip(0, scan.image.shape[2] - 1)
        return np.stack([remove_margins(scan.image[..., index]) for index in indices])

    near = around(1)
    shifts = rng.normal(0, MOTION_ROWS, len(near)).round().astype(int) * (OFFSETS != 0)
    moved = [np.roll(bscan, rows, axis=0) for bscan, rows in zip(near, shifts, strict=True)]
    noisy = (near + rng.normal(0, NOISE_LEVELS, near.shape)).clip(0, 255).astype(np.uint8)
    return {
        "neighbours": (near, 1),
        "copies of the B-scan": (around(0), 1),
        "the B-scan alone": (near[OFFSETS == 0], 1),
        "every second B-scan": (around(2), 2),
        "every fourth B-scan": (around(4), 4),
        "misaligned neighbours": (np.stack(moved), 1),
        "noise, neighbours": (noisy, 1),
        "noise, the B-scan alone": (noisy[OFFSETS == 0], 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--bundle", default="fluid_3d", help="one that did not train on these eyes")
    options = parser.parse_args()
    segmenter, rng = load_segmenter(options.bundle), np.random.default_rng(0)
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((len(options.files), 3)))
    for eye, path in enumerate(options.files):
        scan, annotation = DukeCase(patient=path.stem, scan=path).load()
        (mask, graded), spacing = annotation.lesions["fluid"], scan.geometry.spacing
        for centre in np.flatnonzero(graded):
            for name, (bscans, step) in stacks(scan, centre, rng).items():
                wider = spacing._replace(bscan_um=step * spacing.bscan_um)
                stack = Scan(bscans.transpose(1, 2, 0), replace(scan.geometry, spacing=wider))
                found = segmenter(stack).lesions[..., len(bscans) // 2] > 0
                marked = mask[..., centre]
                counts[name][eye] += found.sum(), marked.sum(), (found & marked).sum()
    print(f"{'':26}Dice   Volume  Dice of each eye")
    for name, by_eye in counts.items():
        found, marked, shared = by_eye.sum(axis=0)
        each = (2 * by_eye[:, 2] / by_eye[:, :2].sum(axis=1)).round(3)
        print(f"{name:26}{2 * shared / (found + marked):.3f}  {found / marked - 1:+6.1%}  {each}")


if __name__ == "__main__":
    main()

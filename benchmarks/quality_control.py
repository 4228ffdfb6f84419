"""Check quality control and the fovea against grader 1 on Duke volumes.

    python benchmarks/quality_control.py DUKE_DIR/Subject_0{1,3,5}.mat [--weights MODEL.pt]

Use weights that were not trained on these eyes. The graded region of each volume is centred on the
fovea, so the middle of its sixth graded B-scan serves as the reference position.
"""

import argparse
from pathlib import Path

import numpy as np

from monai_ext.inference.bundles import load_segmenter
from monai_ext.io.duke_labels import read_duke_annotation
from monai_ext.io.reading import read_scan
from monai_ext.measurements.summary import Measurements, measure
from monai_ext.schemes import DUKE_BOUNDARIES

FOVEAL_GRADED_BSCAN = 5


def fovea_error_um(measurements: Measurements, graded: np.ndarray) -> float:
    """The distance from the fovea that was found to the centre of the graded columns ``(W, D)``."""
    if measurements.fovea is None:
        return np.nan
    bscan = np.flatnonzero(graded.any(axis=0))[FOVEAL_GRADED_BSCAN]
    ascan = np.flatnonzero(graded[:, bscan])[[0, -1]].mean()
    offset = np.subtract(measurements.fovea[:2], (ascan, bscan))
    return float(np.hypot(*offset * measurements.geometry.spacing[1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("volumes", nargs="+", type=Path)
    parser.add_argument("--weights", type=Path, help="in place of the shipped ones")
    options = parser.parse_args()
    overrides = {"weights": options.weights} if options.weights else {}
    segmenter = load_segmenter("sd_retinanet", **overrides)
    indices = [segmenter.scheme.boundaries.index(name) for name in DUKE_BOUNDARIES]

    errors_um: dict[str, list[np.ndarray]] = {}
    print("| Volume | Unflagged MAD µm | Flagged MAD µm | Flagged columns | Fovea error µm |")
    print("|---|---|---|---|---|")
    for path in options.volumes:
        scan = read_scan(path)
        segmentation = segmenter(scan)
        measurements = measure(scan, segmentation)
        reference = np.stack(list(read_duke_annotation(path, 1).boundaries.values()))
        distances_um = abs(segmentation.rows[indices] - reference) * scan.geometry.spacing.axial_um
        graded = np.isfinite(reference).any(axis=0)
        column_um = np.ma.masked_invalid(distances_um).mean(axis=0).filled(np.nan)

        quality = measurements.quality
        flagged = quality.doubtful | ~quality.valid
        listed = np.isin(np.arange(graded.shape[1]), quality.review_order)
        groups = {
            "Unflagged columns": ~flagged,
            "Doubtful columns": quality.doubtful,
            "Excluded columns": ~quality.valid,
            "B-scans not listed for review": ~listed,
            "B-scans listed for review": listed,
        }
        for name, group in groups.items():
            errors_um.setdefault(name, []).append(column_um[graded & group])
        print(
            f"| {path.stem} | {column_um[graded & ~flagged].mean():.1f} "
            f"| {column_um[graded & flagged].mean():.1f} | {flagged[graded].mean():.0%} "
            f"| {fovea_error_um(measurements, graded):.0f} |"
        )

    print("\n| Pooled | Graded columns | MAD µm |\n|---|---|---|")
    for name, parts in errors_um.items():
        pooled_um = np.concatenate(parts)
        mad = f"{pooled_um.mean():.1f}" if pooled_um.size else "–"
        print(f"| {name} | {pooled_um.size} | {mad} |")


if __name__ == "__main__":
    main()

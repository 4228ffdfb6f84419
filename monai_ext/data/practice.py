"""A folder of simulated scans and labels, for trying the training loop without patients' data."""

from pathlib import Path

import numpy as np

from monai_ext.data.phantom import simulated_cases
from monai_ext.io.atomic import new_folder
from monai_ext.io.label_maps import write_label_map

# Far from the seeds of the eyes that the shipped weights were trained on.
FIRST_SEED = 5000
SHAPE, SPACING_UM = (496, 512, 25), (3.87, 11.7, 250.0)


def write_practice_set(output_dir: str | Path, *, eyes: int, graded: int) -> Path:
    """Write ``scans/`` and, for the first `graded` eyes, exact ``labels/`` in a new folder."""
    with new_folder(Path(output_dir)) as folder:
        _write_eyes(folder, eyes, graded)
    return Path(output_dir)


def _write_eyes(folder: Path, eyes: int, graded: int) -> None:
    (folder / "scans").mkdir()
    cases = simulated_cases(eyes, first_seed=FIRST_SEED, shape=SHAPE, spacing_um=SPACING_UM)
    for number, case in enumerate(cases, start=1):
        name, (scan, truth) = f"eye{number:02}", case.load()
        write_label_map(folder / "scans" / f"{name}.nii.gz", scan.image, scan.geometry)
        if number <= graded:
            labels = folder / "labels" / name
            labels.mkdir(parents=True)
            rows = np.stack([line.T for line in truth.boundaries.values()])
            np.savez(labels / "boundaries.npz", names=list(truth.boundaries), rows=rows)
            for lesion, grading in truth.lesions.items():
                mask = grading.mask.view(np.uint8)
                write_label_map(labels / f"{lesion}.nii.gz", mask, scan.geometry)

"""Folders of simulated scans, for trying a study or training without patients' data."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np

from monai_ext.data.phantom import simulated_cases
from monai_ext.geometry import Eye, Spacing
from monai_ext.io.atomic import new_folder
from monai_ext.io.label_maps import write_label_map
from monai_ext.simulator.eye import simulate_eye

# Far from the seeds of the eyes that the shipped weights were trained on.
FIRST_SEED, STUDY_SEED = 5000, 6037
SHAPE, SPACING_UM = (496, 512, 25), (3.87, 11.7, 250.0)
# Each patient's eye, and the severity of its lesions at each visit: one dries, and one relapses.
COURSES: dict[str, tuple[Eye, tuple[float, ...]]] = {
    "P01": ("R", (1.0, 0.75, 0.5, 0.35)),
    "P02": ("L", (0.9, 0.65, 0.45, 0.7)),
}
FIRST_VISIT, WEEKS_BETWEEN_VISITS = date(2024, 1, 8), 4


def write_practice_set(output_dir: str | Path, *, eyes: int, graded: int) -> Path:
    """Write ``scans/`` and, for the first `graded` eyes, exact ``labels/`` in a new folder."""
    with new_folder(Path(output_dir)) as folder:
        _write_eyes(folder, eyes, graded)
    return Path(output_dir)


def write_practice_study(output_dir: str | Path) -> Path:
    """Write visits of eyes with wet AMD as ``PATIENT_VISIT_DATE_EYE.nii.gz`` in a new folder."""
    with new_folder(Path(output_dir)) as folder:
        for seed, (patient, (eye, severities)) in enumerate(COURSES.items(), start=STUDY_SEED):
            for visit, severity in enumerate(severities):
                scan, _ = simulate_eye(
                    shape=SHAPE, spacing=Spacing(*SPACING_UM), severity=severity, eye=eye, seed=seed
                )
                week = visit * WEEKS_BETWEEN_VISITS
                name = f"{patient}_week{week:02}_{FIRST_VISIT + timedelta(weeks=week)}_{eye}.nii.gz"
                write_label_map(folder / name, scan.image, scan.geometry)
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

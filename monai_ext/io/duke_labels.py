"""The two graders' labels in the Duke DME files (Chiu et al., 2015)."""

import zlib
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from monai_ext.errors import InputError
from monai_ext.schemes import DUKE_BOUNDARIES
from monai_ext.volume import Annotation, LesionGrading


def read_duke_annotation(path: Path, grader: int) -> Annotation:
    """Read grader 1's or grader 2's boundaries and fluid."""
    names = [f"manualLayers{grader}", f"manualFluid{grader}"]
    try:
        variables = loadmat(path, variable_names=names)
        one_based_rows, fluid = (variables[name] for name in names)
    except (OSError, ValueError, KeyError, MatReadError, zlib.error) as error:
        raise InputError(f"{path}: cannot read Duke's {' and '.join(names)}") from error
    rows = (one_based_rows - 1).astype(np.float32)
    graded = np.isfinite(fluid).all(axis=(0, 1))
    return Annotation(
        boundaries=dict(zip(DUKE_BOUNDARIES, rows, strict=True)),
        lesions={"fluid": LesionGrading(fluid > 0, graded)},
    )

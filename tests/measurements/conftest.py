from dataclasses import replace

import numpy as np
import pytest

from monai_ext.geometry import Spacing
from monai_ext.simulator.eye import simulate_eye


@pytest.fixture(scope="session")
def swollen_eye():
    """A scan and a model's confident, perfect segmentation of it."""
    eye = simulate_eye(shape=(160, 136, 27), spacing=Spacing(8, 50, 250), fovea=(70, 13), seed=1)
    truth = eye.segmentation()
    return eye.scan, replace(truth, uncertainty_rows=np.full_like(truth.rows, 0.5))

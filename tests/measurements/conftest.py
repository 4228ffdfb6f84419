from dataclasses import replace

import numpy as np
import pytest

from monai_ext.geometry import Spacing
from monai_ext.simulator.eye import simulate_eye


@pytest.fixture(scope="session")
def make_eye():
    """Simulate a scan and a model's confident, perfect segmentation of it."""

    def make(*, seed=1, fovea=(70, 13), **options):
        spacing = Spacing(8, 50, 250)
        eye = simulate_eye(shape=(160, 136, 27), spacing=spacing, fovea=fovea, seed=seed, **options)
        truth = eye.segmentation()
        return eye.scan, replace(truth, uncertainty_rows=np.full_like(truth.rows, 0.5))

    return make


@pytest.fixture(scope="session")
def swollen_eye(make_eye):
    return make_eye()


@pytest.fixture(scope="session")
def take():
    """Index an eye's A-scans and B-scans. `geometry` replaces fields of the scan's geometry."""

    def take(eye, /, ascans=slice(None), bscans=slice(None), **geometry):
        scan, truth = eye
        image, lesions, rows, uncertainty = (
            array[:, ascans][..., bscans]
            for array in (scan.image, truth.lesions, truth.rows, truth.uncertainty_rows)
        )
        return (
            replace(scan, image=image, geometry=replace(scan.geometry, **geometry)),
            replace(truth, lesions=lesions, rows=rows, uncertainty_rows=uncertainty),
        )

    return take


@pytest.fixture(scope="session")
def darken():
    """Black out columns of an eye, as a blink does. The model then finds no lesion in them."""

    def darken(eye, ascans=slice(None), bscans=slice(None)):
        scan, truth = eye
        image, lesions = scan.image.copy(), truth.lesions.copy()
        image[:, ascans, bscans] = lesions[:, ascans, bscans] = 0
        return replace(scan, image=image), replace(truth, lesions=lesions)

    return darken

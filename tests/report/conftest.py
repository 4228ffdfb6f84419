from dataclasses import replace

import numpy as np
import pytest

from monai_ext.measurements.change import Visit
from monai_ext.measurements.summary import measure
from monai_ext.schemes import LabelScheme
from monai_ext.simulator.eye import simulate_eye
from monai_ext.volume import Fundus, Segmentation


@pytest.fixture(scope="session")
def make_visit():
    """Measure a simulated eye's own labels. `geometry` replaces fields of the scan's geometry."""

    def make(name="eye", *, shape=(160, 96, 13), geometry=(), layers=True, **options):
        fovea = options.setdefault("fovea", (shape[1] // 2, shape[2] // 2))
        eye = simulate_eye(shape=shape, **options)
        scan = replace(eye.scan, geometry=replace(eye.scan.geometry, **dict(geometry)))
        segmentation = eye.segmentation()
        if not layers:
            fluid = np.isin(segmentation.lesions, (1, 2)).astype(np.uint8)
            segmentation, fovea = Segmentation(LabelScheme(lesions={"fluid": ()}), fluid), None
        return Visit(name, scan, segmentation, measure(scan, segmentation, fovea=fovea))

    return make


@pytest.fixture(scope="session")
def visit(make_visit):
    return make_visit()


@pytest.fixture(scope="session")
def device_visit(visit):
    """With a device's ILM one row below ours and its BM two above, and a turned raster."""
    ilm, bm = visit.segmentation.rows[0] + 1, visit.segmentation.rows[-1] - 2
    ilm[20:25] = np.nan
    lines = np.array([[[20 + n, 90 - 5 * n], [80 + n, 102 - 5 * n]] for n in range(13)], float)
    fundus = Fundus(np.random.default_rng(0).integers(0, 255, (120, 110), np.uint8), lines)
    scan = replace(visit.scan, device_rows={"ILM": ilm, "BM": bm}, fundus=fundus)
    return visit._replace(scan=scan)

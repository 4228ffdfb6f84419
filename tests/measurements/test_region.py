from dataclasses import replace

import numpy as np
import pytest

from monai_ext.measurements.region import shows_optic_disc
from monai_ext.simulator.eye import simulate_eye


@pytest.mark.parametrize(("fovea", "severity"), [(None, 0), ((15, 4), 0), (None, 0.5)])
def test_only_nerve_fibres_that_converge_on_the_middle_make_a_disc(fovea, severity):
    macula = simulate_eye(shape=(64, 48, 15), fovea=fovea, severity=severity).segmentation()
    valid = np.ones((48, 15), dtype=bool)
    assert not shows_optic_disc(macula, valid)

    radius_mm = np.hypot(*np.ogrid[-3:3:48j, -3:3:15j])
    rows = macula.rows.copy()
    rows[0] = rows[1] - 170 / radius_mm.clip(min=0.8) / 30  # 100 µm on the usual circle.
    disc = replace(macula, rows=rows)
    assert shows_optic_disc(disc, radius_mm > 0.8)
    assert not shows_optic_disc(disc, ~valid)

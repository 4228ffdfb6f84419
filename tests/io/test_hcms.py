import numpy as np
from scipy.io import savemat

from monai_ext.io.boundary_files import read_boundaries
from monai_ext.schemes import HCMS_BOUNDARIES
from monai_ext.volume import Scan

SCAN = Scan(np.zeros((48, 12, 2), np.uint8))
USED = [1, 2, 4, 5, 6, 7, 8, 9, 10]  # Counting from 1, as Johns Hopkins' scripts do.


def test_eleven_surfaces_lose_the_third_and_the_last(tmp_path):
    savemat(tmp_path / "a.mat", {"bd_pts": np.tile(np.arange(1.0, 12), (12, 2, 1))})
    rows = read_boundaries(tmp_path / "a.mat", SCAN, ())
    assert [rows[name][0, 0] + 1 for name in HCMS_BOUNDARIES] == USED


def test_control_points_are_joined_by_a_natural_spline_over_their_index(tmp_path):
    cells = np.empty((2, 11), dtype=object)
    cells.fill(np.empty((0, 0)))
    cells[0, 0] = np.array([[1, 11], [11, 11], [3, 19]])
    cells[0, 1] = np.array([[1, 15], [11, 15]])
    savemat(tmp_path / "a.mat", {"control_pts": cells})
    ilm, below, *_ = read_boundaries(tmp_path / "a.mat", SCAN, ()).values()
    # Halfway between two of three such points, the spline has 11/16 of the middle one's rise.
    np.testing.assert_allclose(ilm[[0, 1, 2, 6, 10, 11], 0], [10, 15.5, 18, 15.5, 10, np.nan])
    np.testing.assert_allclose(below[:, 0], np.maximum(ilm[:, 0], 14))
    assert np.isnan(ilm[:, 1]).all()

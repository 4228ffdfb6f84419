import numpy as np

from monai_ext.inference.pixel_inferer import extract_boundaries


def test_boundaries_ignore_islands_and_bridge_missing_columns():
    regions = np.digitize(np.arange(20), [5, 9, 14])[:, None].repeat(12, axis=1)
    regions[1, 3] = 2
    regions[5:9, 10:] = 0
    rows, gaps = extract_boundaries(regions, 3)
    np.testing.assert_array_equal(rows, np.array([[4.5], [8.5], [13.5]]).repeat(12, axis=1))
    assert gaps.tolist() == [[0] * 10 + [1, 2], [0] * 12, [0] * 12]

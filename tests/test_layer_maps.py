import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ext.layer_maps import boundaries_from_layer_map, layer_map

ROWS = np.broadcast_to(np.float32([20.5, 30.5, 45.5, 50.5])[:, None, None], (4, 5, 2))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), count=st.integers(2, 11))
def test_any_ordered_map_round_trips(seed, count):
    rows = np.sort(np.random.default_rng(seed).uniform(-3, 40, (count, 7, 3)), axis=0)
    layers = layer_map(rows, 37)
    found = boundaries_from_layer_map(layers, count)
    np.testing.assert_array_equal(np.isnan(found[0]), ~layers.any(axis=0))
    found = np.nan_to_num(found)
    assert (np.diff(found, axis=0) >= 0).all()
    np.testing.assert_array_equal(layer_map(found, 37), layers)


def test_specks_holes_and_stray_labels_move_no_boundary():
    layers = layer_map(ROWS, 64).copy()
    layers[3, 0, 0] = 1
    layers[33:43, 1, 0] = 0
    layers[24, 2, 1] = 3
    np.testing.assert_array_equal(boundaries_from_layer_map(layers, 4), ROWS)


def test_only_the_chosen_columns_are_converted():
    chosen = np.eye(5, 2, dtype=bool)
    found = boundaries_from_layer_map(layer_map(ROWS, 64), 4, columns=chosen)
    np.testing.assert_array_equal(np.isfinite(found).all(axis=0), chosen)

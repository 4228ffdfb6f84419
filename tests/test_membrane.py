import numpy as np
import pytest

from monai_ext.elevations import ped_columns
from monai_ext.membrane import bridge_spread, fit_membrane, join_bscans
from tests.wet_amd import SPACING_UM

X = np.linspace(-1, 1, 265, dtype=np.float32)
UNDER_PED = np.abs(X - 0.1) < 0.2


@pytest.mark.parametrize("seed", range(6))
def test_bm_is_bridged_under_a_ped_in_steep_and_myopic_eyes(seed):
    rng = np.random.default_rng(seed)
    truth = 300 + rng.uniform(-90, 90) * X - rng.uniform(0, 120) * X**2
    found = truth + rng.normal(0, 0.4, X.shape) - 60 * UNDER_PED
    fitted = fit_membrane(found[None], np.where(UNDER_PED, 15, 1.0)[None], SPACING_UM)[0]
    assert np.abs(fitted - truth).max() < 2


def test_a_sure_dip_is_kept_and_a_sure_spike_is_not():
    truth = 300 + 25 * np.exp(-((X / 0.2) ** 2))
    found = truth - 40 * (np.abs(X - 0.6) < 0.02)
    fitted = fit_membrane(found[None], np.ones((1, len(X))), SPACING_UM)[0]
    assert np.abs(fitted - truth).max() < 1


def test_neighbours_mend_an_unsure_bscan_but_not_the_eyes_motion():
    truth = 300 - 30 * X**2 + np.array([[0], [25], [-10]]) + np.array([[0], [12], [3]]) * X
    spread = np.where(UNDER_PED, 15, 1.0) * np.ones((3, 1))
    np.testing.assert_allclose(join_bscans(truth, spread, SPACING_UM), truth, atol=1e-6)
    climbing = truth - np.array([[0], [20], [0]]) * (1 - ((X - 0.1) / 0.2) ** 2).clip(0)
    assert np.abs(join_bscans(climbing, spread, SPACING_UM) - truth).max() < 4


@pytest.mark.parametrize(
    ("width_um", "lift_um", "is_ped"), [(400, 45, True), (300, 90, False), (2000, 30, False)]
)
def test_a_ped_is_wide_and_lifted(width_um, lift_um, is_ped):
    lift = np.zeros((1, 300))
    lift[0, 20 : 20 + width_um // 10] = lift_um
    assert (ped_columns(lift, 10)[lift > 0] == is_ped).all()


def test_the_narrow_end_of_a_ped_is_no_druse():
    lift = np.zeros((3, 200))
    lift[0, 20:80] = lift[1, 45:55] = lift[1, 150:160] = 60
    assert ped_columns(lift, 10)[1, [50, 155]].tolist() == [True, False]


def test_bm_follows_the_less_sure_flanks_of_a_deep_bowl():
    truth = 400 - 250 * np.abs(X) ** 2.5
    spread = 1 + 8 * np.abs(X)
    assert np.abs(fit_membrane(truth[None], spread[None], SPACING_UM)[0] - truth).max() < 8


def test_a_bridge_is_less_sure_far_from_its_piers_and_unknown_without_one():
    rows, spread = np.full((1, len(X)), 300.0), np.where(UNDER_PED | (X > 0.8), 40, 1.0)[None]
    bridged = bridge_spread(rows, rows, spread, SPACING_UM)[0] * SPACING_UM[0]
    assert bridged[UNDER_PED].max() == pytest.approx(20 + 0.025 * 600, abs=1)
    assert np.isinf(bridged[X > 0.8]).all()

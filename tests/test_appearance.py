import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from monai_ext.appearance import is_bscan, judge_appearance
from monai_ext.flags.scans import CORNEA, NOT_A_RETINA, UPSIDE_DOWN
from monai_ext.simulator.eye import simulate_eye

EYES = [simulate_eye(shape=(248, 144, 1), seed=seed) for seed in range(6)]
SEEDED = settings(max_examples=40, deadline=None, derandomize=True)
PADDING = st.tuples(*[st.tuples(st.integers(0, 200), st.integers(0, 200))] * 2, st.just((0, 0)))


@SEEDED
@given(st.sampled_from(EYES), st.integers(3, 12), st.integers(8, 30))
def test_a_bscan_cropped_to_the_retina_passes_only_the_right_way_up(eye, above, below):
    rows = eye.segmentation().rows
    cropped = eye.scan.image[max(0, int(rows.min()) - above) : int(rows.max()) + below]
    appearance = judge_appearance(cropped)
    assert appearance.fault is None
    assert appearance.signal.all()
    assert judge_appearance(cropped[::-1]).fault == UPSIDE_DOWN


@SEEDED
@given(st.sampled_from(EYES), PADDING, st.sampled_from([0, 128, 255]), st.floats(0.3, 1))
def test_padding_and_dimming_change_nothing(eye, padding, level, gain):
    padded = np.pad(eye.scan.image, padding, constant_values=level)
    appearance = judge_appearance((padded * gain).astype(np.uint8))
    left = padding[1][0]
    assert appearance.fault is None
    assert appearance.signal[left + 3 : left + 141].all()
    assert appearance.signal.sum() <= 144


@pytest.mark.parametrize("sag", [0.15, 0.3, 0.6])
def test_a_cornea_is_no_retina(sag):
    down, across = np.ogrid[0:1:300j, -1:1:400j]
    depth = (down - 0.1 - sag * across**2) / 0.25
    stroma = 90 * ((depth > 0) & (depth < 1)) + 100 * np.exp(-((depth / 0.05) ** 2))
    speckled = (15 + stroma) * np.random.default_rng(0).normal(1, 0.2, depth.shape)
    assert judge_appearance(speckled.clip(0, 255).astype(np.uint8)[..., None]).fault == CORNEA


@pytest.mark.parametrize("padding", [0, 150])
def test_a_fundus_picture_is_no_retina(padding):
    fundus = np.pad(data.retina()[::4, ::4, 1], padding)
    assert judge_appearance(fundus[..., None]).fault == NOT_A_RETINA


@pytest.mark.parametrize("eye", EYES)
def test_a_negative_or_a_bscan_on_its_side_is_refused(eye):
    assert judge_appearance(255 - eye.scan.image).fault
    assert judge_appearance(eye.scan.image.transpose(1, 0, 2)).fault


def test_a_map_of_the_layers_is_no_bscan():
    rows = EYES[0].segmentation().rows[..., 0]
    layers = (np.arange(248)[:, None, None] > rows.T).sum(axis=2) % len(rows)
    assert is_bscan(EYES[0].scan.image[..., 0])
    assert not is_bscan((layers * 20).astype(np.uint8))


@pytest.mark.parametrize("folder", ["kermany-outlined", "kermany-diagnosed"])
def test_real_diseased_and_cropped_bscans_pass(real_data, folder):
    folded_over = "CNV-x-2cd395af"
    for path in sorted((real_data / folder / "images").iterdir()):
        bscan = np.asarray(Image.open(path).convert("L"))[..., None]
        assert (judge_appearance(bscan).fault is None) != (path.stem == folded_over), path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import colormaps

from monai_ext.errors import InputError
from monai_ext.io.intensity import to_display, to_grey
from tests.io.oct_files import bscans_of, retina

BSCANS = bscans_of(retina())
STORED_AS = [
    lambda image: image.astype(np.int16),
    lambda image: image.astype(np.uint16) * 257,
    lambda image: image.astype(">u2") * 256,
    lambda image: np.rint(image * (4095 / 255)).astype(np.uint16),
    lambda image: image.astype(np.float32),
    lambda image: image.astype(np.float32) * 257,
    lambda image: image / 255,
    lambda image: (image / 255).astype(np.float16),
]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(128, 255), st.sampled_from(STORED_AS))
def test_any_bit_depth_gives_back_the_same_image(brightest, store):
    image = np.random.default_rng(brightest).integers(0, brightest, (2, 9, 14), dtype=np.uint8)
    image[0, 0, 0] = brightest
    converted, flags = to_display(store(image))
    np.testing.assert_array_equal(converted, image, strict=True)
    assert not flags


@pytest.mark.parametrize("invalid", [np.nan, np.inf, -np.inf, 3.4e38])
def test_invalid_pixels_are_black_and_leave_the_rest_alone(invalid):
    stored, expected = (BSCANS / 255).astype(np.float32), BSCANS.copy()
    stored[:, :3, :2], expected[:, :3, :2] = invalid, 0
    converted, flags = to_display(stored)
    assert np.array_equal(converted, expected)
    assert str(flags[0]).startswith("invalid_pixels: 30 ")


def test_linear_reflectivity_is_shown_as_the_device_shows_it():
    converted, flags = to_display(np.exp(BSCANS / 255 * 8.285 - 8.3).clip(min=2.44e-4) - 2.44e-4)
    assert np.array_equal(converted, BSCANS)
    assert str(flags[0]).startswith("linear_intensity")


def test_standard_scores_are_stretched():
    converted, flags = to_display((BSCANS - BSCANS.mean()) / BSCANS.std())
    assert np.abs(converted - (BSCANS - BSCANS.min()) * (255 / np.ptp(BSCANS))).max() <= 0.51
    assert str(flags[0]).startswith("intensity_stretched")


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_a_blank_scan_stays_blank(dtype):
    assert not to_display(np.zeros((2, 5, 6), dtype))[0].any()


@pytest.mark.parametrize(
    ("stored", "cause"),
    [(BSCANS // 80, "label map"), (BSCANS * np.nan, "no finite pixel"), (BSCANS * 1j, "complex")],
)
def test_what_is_no_image_is_refused(stored, cause):
    with pytest.raises(InputError, match=cause):
        to_display(stored)


@pytest.mark.parametrize(
    ("dtype", "step", "outlier"),
    [
        (np.uint16, 16, 65535),
        (np.uint16, 1, 4095),
        (np.int16, 4, -32768),
        (np.float32, 1 / 255, 1e4),
    ],
)
def test_a_few_hot_or_dead_pixels_change_no_other(dtype, step, outlier):
    stored = (BSCANS.astype(float) * step).astype(dtype)
    stored[:, 0, :4] = outlier
    converted, flags = to_display(stored)
    assert np.array_equal(converted[:, 1:], BSCANS[:, 1:])
    assert not flags


@pytest.mark.parametrize("colours", ["nipy_spectral", "jet", "hot"])
def test_false_colour_is_refused_however_much_is_black(colours):
    tall = np.pad((BSCANS[0] - 50.0).clip(0) / 200, ((100, 100), (0, 0)))
    with pytest.raises(InputError, match="false colour"):
        to_grey(colormaps[colours](tall, bytes=True))


def test_coloured_lines_on_a_grey_bscan_are_tolerated():
    drawn_on = np.stack([BSCANS[0]] * 3, axis=-1)
    drawn_on[16] = (255, 0, 0)
    assert np.array_equal(to_grey(drawn_on)[17:], BSCANS[0, 17:])

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from monai_ext.margins import FRINGE, imaged_rows, remove_margins
from monai_ext.simulator.eye import simulate_eye

BSCAN = np.ascontiguousarray(simulate_eye(shape=(200, 240, 1), seed=2).scan.image[..., 0])
ROWS, COLUMNS = np.indices(BSCAN.shape)
SEEDED = settings(max_examples=60, deadline=None, derandomize=True)
PADDING = st.tuples(*[st.tuples(st.integers(0, 30), st.integers(0, 30))] * 2)


def outside_turned_frame(degrees, inset):
    """What registration leaves blank, and what lies within `inset` pixels of that."""
    y, x = ROWS - 100 + 6, COLUMNS - 120 - 4
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return (np.abs(y * cos + x * sin) > 98 - inset) | (np.abs(x * cos - y * sin) > 118 - inset)


def as_jpeg(picture, quality):
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file))


@SEEDED
@given(
    degrees=st.integers(-8, 8),
    level_and_quality=st.sampled_from([(255, None), (255, 85), (200, 95), (128, None), (128, 95)]),
    gain=st.floats(0.5, 1),
    padding=PADDING,
)
def test_margins_go_and_the_picture_stays(degrees, level_and_quality, gain, padding):
    level, quality = level_and_quality
    margins = outside_turned_frame(degrees, 0)
    stored = np.pad((np.where(margins, level, BSCAN) * gain).astype(np.uint8), padding)
    stored = as_jpeg(stored, quality) if quality else stored
    (top, _), (left, _) = padding
    picture = np.s_[top : top + 200, left : left + 240]
    cleared = remove_margins(stored)[picture]
    # A coarse JPEG rings as much as speckle does in the slivers of a dimmed margin.
    assert np.count_nonzero(cleared[margins]) < (0.1 if quality == 85 else 0.02) * margins.sum()
    inner = ~outside_turned_frame(degrees, 2 * FRINGE + 2)
    assert np.mean(cleared[inner] != stored[picture][inner]) < 0.001


@SEEDED
@given(padding=PADDING, level=st.integers(0, 255))
def test_padding_of_any_grey_is_no_part_of_the_picture(padding, level):
    (top, _), (left, _) = padding
    padded = np.pad(BSCAN, padding, constant_values=level)
    first, stop = imaged_rows(padded)
    shown = np.flatnonzero(first < stop)
    found = (first[shown].min(), stop[shown].max(), shown[0], shown[-1] + 1)
    assert found == pytest.approx((top, top + 200, left, left + 240), abs=FRINGE + 1)
    assert not remove_margins(padded)[:top].any()


@pytest.mark.parametrize("gain", [1, 1.6, 2])
@pytest.mark.parametrize("top", [0, 70, 90, 110])
def test_saturated_retina_at_the_edge_is_no_margin(gain, top):
    saturated = (BSCAN[top:] * float(gain)).clip(0, 255).astype(np.uint8)
    assert np.array_equal(remove_margins(saturated), saturated)


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (300, 5), (13, 13), (40, 40)])
@pytest.mark.parametrize("levels", [(0, 1), (255, 256), (0, 256), (250, 256)])
def test_any_picture_keeps_its_shape(shape, levels):
    picture = np.random.default_rng(0).integers(*levels, shape).astype(np.uint8)
    assert remove_margins(picture).shape == shape

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from monai_ext.io.discovery import find_scans
from monai_ext.io.likeness import pattern_of
from monai_ext.io.reading import read_scan
from monai_ext.simulator.eye import simulate_eye
from tests.io.oct_files import bscans_of, codes

RNG = np.random.default_rng(0)
VOLUMES = [
    bscans_of(
        simulate_eye(shape=(128, 96, 49), fovea=(48, 24), severity=size, seed=seed).scan.image
    )
    for seed, size in enumerate([0, 1, 1.5])
]
OTHER_EYES = np.stack(
    [simulate_eye(shape=(128, 96, 1), seed=seed).scan.image[..., 0] for seed in range(14)]
)


def taken_again(bscans):
    return (bscans + RNG.normal(0, 6, bscans.shape)).clip(0, 255).astype(np.uint8)


def resliced(volume, down, across):
    """The A-scans at these shares of the way from the middle to the edges, as B-scans."""
    bscan, ascan = np.rint(24 + 23 * down).astype(int), np.rint(48 + 46 * across).astype(int)
    return taken_again(volume[bscan, :, ascan].transpose(0, 2, 1))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    eye=st.integers(0, 2),
    stride=st.sampled_from([1, 2, 4, 6, -2, -4]),
    blinks=st.sets(st.integers(0, 8), max_size=2),
    seed=st.integers(0, 99),
)
def test_a_raster_stays_one_though_sparse_with_blinks_and_motion(eye, stride, blinks, seed):
    rng = np.random.default_rng(seed)
    moved = np.stack(
        [np.roll(bscan, rng.integers((-8, -1), (9, 2)), (0, 1)) for bscan in VOLUMES[eye][::stride]]
    )
    moved[list(blinks)] = rng.rayleigh(15, moved.shape[1:])
    assert pattern_of(moved) == "raster"


@pytest.mark.parametrize("volume", VOLUMES)
def test_a_raster_stays_one_though_every_bscan_is_tilted_anew(volume):
    slopes = np.random.default_rng(0).normal(0, 7, (17, 1, 1)) * np.linspace(-1, 1, 96)
    rows = (np.arange(128)[:, None] + slopes).round().astype(int).clip(0, 127)
    assert pattern_of(np.take_along_axis(volume[::3], rows, axis=1)) == "raster"


@pytest.mark.parametrize("volume", VOLUMES)
@pytest.mark.parametrize(
    "indices", [np.tile(range(0, 49, 3), 3), np.repeat(range(0, 49, 6), 4), [24] * 16]
)
def test_repeats_are_recognised(volume, indices):
    assert pattern_of(taken_again(volume[indices])) == "repeated"


@pytest.mark.parametrize("volume", VOLUMES)
@pytest.mark.parametrize("count", [12, 24])
def test_spokes_are_recognised(volume, count):
    angles, radii = np.arange(count)[:, None] * np.pi / count, np.linspace(-1, 1, 96)
    assert pattern_of(resliced(volume, radii * np.sin(angles), radii * np.cos(angles))) == "radial"


def test_circles_are_recognised():
    angles, radii = np.arange(256) * np.pi / 128, np.array([[0.5], [0.6], [0.7]])
    circles = resliced(VOLUMES[1], radii * np.sin(angles), radii * np.cos(angles))
    assert pattern_of(circles) == "circle"


def test_a_stack_of_different_eyes_is_no_raster_whatever_spacing_is_given(tmp_path):
    tifffile.imwrite(tmp_path / "eyes.tif", OTHER_EYES)
    scan = read_scan(tmp_path / "eyes.tif", spacing_um=(15, 62, 250))
    assert (scan.geometry.pattern, scan.geometry.spacing.bscan_um) == ("unrelated", None)
    assert codes(scan) == {"pattern_from_content"}


@pytest.mark.parametrize(("bscans", "scans"), [(OTHER_EYES, 14), (VOLUMES[2][::6], 1)])
def test_numbered_images_are_a_volume_only_if_they_show_one_eye(tmp_path, bscans, scans):
    for number, bscan in enumerate(bscans, 1):
        Image.fromarray(bscan).save(tmp_path / f"patient{number:02}.jpg")
    assert len(find_scans([tmp_path])) == scans


@pytest.mark.parametrize("first", range(8, 16))
def test_two_spoilt_bscans_are_no_rhythm_of_repeats(first):
    bscans = VOLUMES[1][9:40].copy()
    bscans[first : first + 2] = np.roll(OTHER_EYES[:2], 40, axis=1)[:, ::-1]
    assert pattern_of(bscans) == "raster"

from itertools import permutations

import numpy as np
import pytest

from monai_ext.io.reading import read_scan
from tests.io.oct_files import SPACING_UM, codes, refusal, retina, write_metaimage, write_nifti

IMAGE = retina()
ORDERS = list(permutations(range(3)))
UNKNOWN = (None, None, None)


@pytest.mark.parametrize("axes", ORDERS)
@pytest.mark.parametrize(
    ("steps", "unit", "spacing", "flags"),
    [
        ((0.004, 0.012, 0.12), "mm", SPACING_UM, set()),
        ((0.004, 0.012, 0.12), "unknown", SPACING_UM, set()),
        (SPACING_UM, "micron", SPACING_UM, set()),
        (SPACING_UM, "mm", SPACING_UM, {"spacing_in_micrometres"}),
        ((0.004, 0.012, 1), "mm", (4, 12, None), {"spacing_implausible"}),
        ((4, 12, 1), "mm", (4, 12, None), {"spacing_in_micrometres"}),
        ((0.004, 0.012, 0.011), "mm", (4, 12, 11), set()),
        ((1, 1, 1), "mm", UNKNOWN, {"spacing_implausible", "axes_from_content"}),
        ((1, 1, 1), "micron", UNKNOWN, {"spacing_implausible", "axes_from_content"}),
        ((0.5, 0.5, 2), "mm", UNKNOWN, {"spacing_implausible", "axes_from_content"}),
        ((0.012, 0.004, 0.12), "mm", UNKNOWN, {"spacing_swapped", "axes_from_content"}),
        ((0.004, 0.12, 0.012), "mm", UNKNOWN, {"spacing_swapped", "axes_from_content"}),
        ((0.012, 0.012, 0.12), "mm", (12, 12, 120), {"axes_from_content"}),
    ],
)
def test_any_axis_order_gives_the_same_scan(tmp_path, axes, steps, unit, spacing, flags):
    scan = read_scan(write_nifti(tmp_path / "a.nii", IMAGE, axes, steps, unit))
    assert np.array_equal(scan.image, IMAGE)
    assert (scan.geometry.spacing, codes(scan)) == (spacing, flags)


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
@pytest.mark.parametrize("shape", [(48, 64, 1), (64, 48, 1)])
def test_a_2d_file_is_one_bscan(tmp_path, axes, shape):
    image = retina(shape)
    for path, spacing in [
        (write_nifti(tmp_path / "a.nii", image[..., 0], axes), (4, 12, None)),
        (write_metaimage(tmp_path / "a.mha", image[..., 0], axes), (4, 12, None)),
        (write_nifti(tmp_path / "b.nii", image[..., 0], axes, steps=(1, 1)), UNKNOWN),
    ]:
        scan = read_scan(path)
        assert np.array_equal(scan.image, image)
        assert (scan.geometry.spacing, scan.geometry.pattern) == (spacing, "line")


@pytest.mark.parametrize("axes", ORDERS)
def test_a_square_cube_is_told_by_its_eye_motion(tmp_path, axes):
    image = retina((48, 20, 20))
    for bscan in range(0, 20, 2):
        image[..., bscan] = np.roll(image[..., bscan], 3, axis=0)
    path = write_nifti(tmp_path / "a.nii", image, axes, steps=(0.002, 0.03, 0.03))
    assert np.array_equal(read_scan(path).image, image)


@pytest.mark.parametrize("steps", [(1, 1, 1), (0.004, 0.012, 0.12)])
def test_white_wedges_and_a_blink_do_not_turn_the_volume(tmp_path, steps):
    image = IMAGE.copy()
    image[:, :12], image[..., 2] = 255, 0
    assert np.array_equal(
        read_scan(write_nifti(tmp_path / "a.nii", image, steps=steps)).image, image
    )


def test_noise_keeps_the_axes_that_its_spacing_gives(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, IMAGE.shape, dtype=np.uint8)
    scan = read_scan(write_nifti(tmp_path / "a.nii", noise))
    assert np.array_equal(scan.image, noise)
    assert scan.geometry.spacing == SPACING_UM


def test_a_fourth_axis_must_have_length_one(tmp_path):
    options = {"axes": (0, 1, 2, 3), "steps": (0.004, 0.012, 0.12, 1)}
    path = write_nifti(tmp_path / "a.nii", IMAGE[..., None], **options)
    assert np.array_equal(read_scan(path).image, IMAGE)
    assert "one 2D or 3D image" in refusal(write_nifti(path, np.stack([IMAGE] * 2, 3), **options))


@pytest.mark.parametrize("steps", [(1, 1, 1), (0.012, 0.004, 0.12), (0.004, 0.012, 0.12)])
def test_the_users_spacing_replaces_the_files_and_its_flags(tmp_path, steps):
    scan = read_scan(write_nifti(tmp_path / "a.nii", IMAGE, steps=steps), spacing_um=[3, 10, 50])
    assert (scan.geometry.spacing, scan.geometry.spacing_origin) == ((3, 10, 50), "user")
    assert codes(scan) <= {"axes_from_content"}


def test_two_numbers_from_the_user_keep_the_files_bscan_distance(tmp_path):
    path = write_nifti(tmp_path / "a.nii", IMAGE)
    scan = read_scan(path, spacing_um=(3, 10))
    assert (scan.geometry.spacing, codes(scan)) == ((3, 10, 120), {"spacing_mixed"})
    assert codes(read_scan(path, spacing_um=(12, 4, 120))) == {"spacing_unusual"}


@pytest.mark.parametrize(
    "spacing", [(0.004, 0.012), (4,), (4, 12, 120, 1), (4, -12), (4, np.nan), (4, "x"), "45", 4]
)
def test_unusable_user_spacing_is_refused(tmp_path, spacing):
    assert "µm" in refusal(write_nifti(tmp_path / "a.nii", IMAGE), spacing_um=spacing)


def test_real_volumes_without_spacing_are_turned_right(real_data, tmp_path):
    for subject, axes in zip(("05", "06", "07", "08", "09", "10"), ORDERS, strict=True):
        image = read_scan(real_data / f"duke-dme/Subject_{subject}.mat").image
        path = write_nifti(tmp_path / "a.nii", image, axes, steps=(1, 1, 1))
        assert np.array_equal(read_scan(path).image, image)


@pytest.mark.parametrize("blank_from", [3, 9])
@pytest.mark.parametrize("steps", [(0.004, 0.012, 0.12), (1, 1, 1)])
def test_blank_bscans_do_not_turn_the_axes(tmp_path, blank_from, steps):
    image = retina((48, 64, 15)) // 2 + 100
    image[..., blank_from:] = 0
    scan = read_scan(write_nifti(tmp_path / "a.nii", image, steps=steps))
    assert np.array_equal(scan.image, image)

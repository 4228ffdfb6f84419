import numpy as np
import pytest

from monai_ext.errors import InputError
from monai_ext.geometry import Spacing
from monai_ext.schemes import BOUNDARY_NAMES
from monai_ext.simulator.eye import PHANTOM_SCHEME, simulate_eye

SMALL = (160, 96, 9)


def thickness(eye, top="ILM", bottom="BM"):
    rows = eye.annotation.boundaries
    return (rows[bottom] - rows[top]) * eye.scan.geometry.spacing.axial_um


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("shape", "spacing"),
    [
        (SMALL, None),
        ((32, 24, 3), Spacing(3.87, 11.7, 125)),
        ((200, 120, 1), Spacing(5, 40, None)),
        ((8, 4, 2), Spacing()),
    ],
)
def test_labels_are_a_possible_anatomy_on_any_grid(shape, spacing, seed):
    scan, annotation = simulate_eye(shape=shape, spacing=spacing, severity=0.5 + seed, seed=seed)
    assert (scan.image.shape, scan.image.dtype) == (shape, np.uint8)
    assert spacing in (None, scan.geometry.spacing)
    assert tuple(annotation.boundaries) == BOUNDARY_NAMES
    rows = np.stack(list(annotation.boundaries.values()))
    assert (np.diff(rows, axis=0) > 0).all()
    assert 0 < rows.min() < rows.max() < shape[0] - 1
    assert sum(grading.mask.astype(int) for grading in annotation.lesions.values()).max() <= 1
    for name, (top, bottom) in PHANTOM_SCHEME.lesions.items():
        row, column, bscan = np.nonzero(annotation.lesions[name].mask)
        assert (row >= annotation.boundaries[top][column, bscan]).all()
        assert (row < annotation.boundaries[bottom][column, bscan]).all()


@pytest.mark.parametrize("name", PHANTOM_SCHEME.lesions)
def test_only_the_chosen_lesion_is_present_and_all_are_graded(name):
    eye = simulate_eye(shape=SMALL, lesions=[name])
    assert [key for key, grading in eye.annotation.lesions.items() if grading.mask.any()] == [name]
    assert all(grading.graded.all() for grading in eye.annotation.lesions.values())
    assert set(np.unique(eye.segmentation().lesions)) == {0, PHANTOM_SCHEME.lesion_labels[name]}


def test_a_seed_stands_for_one_eye():
    first, again, other = (simulate_eye(shape=SMALL, seed=seed).scan.image for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("seed", range(3))
def test_a_healthy_eye_has_a_pit_of_normal_thickness_at_the_fovea(seed):
    retina = thickness(simulate_eye(shape=SMALL, lesions=(), fovea=(40, 5), seed=seed))
    assert abs(retina[25:56, 5].argmin() + 25 - 40) <= 1
    assert 180 < retina[40, 5] < 270
    assert 290 < retina[40 + 18, 5] < 380


def test_nerve_fibres_are_thickest_on_the_nasal_side():
    right, left = (
        thickness(simulate_eye(shape=SMALL, lesions=(), eye=eye), bottom="RNFL/GCL") for eye in "RL"
    )
    assert right[-10:].mean() > 1.2 * right[:10].mean()
    assert left[:10].mean() > 1.2 * left[-10:].mean()


def test_severity_scales_the_lesions_and_leaves_the_periphery():
    visits = [simulate_eye(shape=SMALL, severity=severity) for severity in (0, 0.4, 1)]
    none, mild, severe = (np.count_nonzero(visit.segmentation().lesions) for visit in visits)
    assert 0 == none < mild < severe
    assert thickness(visits[0])[0, 0] == pytest.approx(thickness(visits[2])[0, 0], abs=0.01)


def test_the_image_agrees_with_the_labels():
    scan, annotation = simulate_eye(shape=(496, 128, 1), lesions=["SRF"])
    image, columns = scan.image[..., 0].astype(float), np.arange(128)
    ilm = annotation.boundaries["ILM"][:, 0].round().astype(int)
    above, on, below = (image[ilm + offset, columns].mean() for offset in (-3, 0, 3))
    assert on == pytest.approx((above + below) / 2, abs=0.15 * (below - above))
    assert scan.image[annotation.lesions["SRF"].mask].mean() < 0.5 * below


def test_an_unknown_lesion_is_refused():
    with pytest.raises(InputError, match="drusen"):
        simulate_eye(lesions=["drusen"])

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage import data

from monai_ext.io.reading import read_scan
from monai_ext.measurements.appearance import judge_appearance
from monai_ext.measurements.quality import assess_quality, screen
from monai_ext.measurements.summary import measure
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Segmentation

RNG = np.random.default_rng(0)


def photograph(load):
    def like(image):
        grey = Image.fromarray(load()).convert("L").resize(image.shape[1::-1])
        return np.repeat(np.asarray(grey)[..., None], image.shape[2], axis=2)

    return like


@pytest.mark.parametrize("lesions_only", [False, True])
@pytest.mark.parametrize(
    ("spoil", "flag"),
    [
        (np.zeros_like, "no_signal"),
        (lambda image: np.full_like(image, 255), "no_signal"),
        (lambda image: RNG.integers(0, 256, image.shape, dtype=np.uint8), "not_a_retina"),
        (lambda image: RNG.rayleigh(25, image.shape).astype(np.uint8), "not_a_retina"),
        (np.flipud, "upside_down"),
        (photograph(data.camera), "not_a_retina"),
        (photograph(data.astronaut), "not_a_retina"),
        (photograph(data.retina), "not_a_retina"),
    ],
)
def test_no_numbers_from_what_is_no_retina_however_sure_the_model(
    swollen_eye, spoil, flag, lesions_only
):
    scan, segmentation = swollen_eye
    if lesions_only:
        segmentation = Segmentation(LabelScheme((), {"IRF": ()}), segmentation.lesions)
    content = measure(
        replace(scan, image=spoil(scan.image)), segmentation, fovea=(70, 13)
    ).to_json()
    assert content["flags"][0].startswith(f"{flag}:")
    assert content["central_subfield_thickness_um"] is None
    assert content["lesion_volume_nl"]["IRF"] is content["lesion_volume_1mm_nl"]["IRF"] is None
    assert not any(content["mean_thickness_um"].values())


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 200, 2), (8, 8, 1), (200, 9, 1), (9, 300, 3)])
def test_tiny_images_are_no_retina(shape):
    signal, fault = judge_appearance(RNG.integers(0, 256, shape, dtype=np.uint8))
    assert fault
    assert signal.shape == shape[1:]


def test_blinks_are_excluded_and_come_first_for_review(swollen_eye):
    scan, segmentation = swollen_eye
    image = scan.image.copy()
    image[..., 4] = 0
    image[..., 20] = RNG.rayleigh(20, image.shape[:2])
    image[:, :50, 9] = 0
    quality = assess_quality(replace(scan, image=image), segmentation)
    assert quality.review_order == (4, 20, 9)
    assert not quality.valid[:, [4, 20]].any()
    assert quality.valid[55:, 9].all()
    assert quality.flags[0].code == "columns_excluded"


def test_a_blink_over_the_fovea_withholds_the_central_subfield(swollen_eye):
    scan, segmentation = swollen_eye
    image = scan.image.copy()
    image[..., 12:15] = 0
    measurements = measure(replace(scan, image=image), segmentation, fovea=(70, 13))
    assert measurements.central_subfield_thickness_um is None
    assert any(flag.code == "fields_incomplete" for flag in measurements.flags)


def test_white_margins_exclude_only_the_columns_they_cut(swollen_eye):
    scan, segmentation = swollen_eye
    image, ilm = scan.image.copy(), segmentation.rows[0]
    image[: int(ilm.min()) - 5] = 255
    image[: int(ilm[:10].max()) + 2, :10] = 255
    valid = assess_quality(replace(scan, image=image), segmentation).valid
    assert not valid[:10].any()
    assert valid[10:].all()


@pytest.mark.parametrize(
    ("dark", "lesion", "excluded"),
    [(True, False, True), (False, False, False), (True, True, False)],
)
def test_optic_disc_lacks_both_rpe_and_a_lesion_above(swollen_eye, dark, lesion, excluded):
    scan, truth = swollen_eye
    patch = np.s_[..., 118:134, 10:16]
    image, uncertainty, lesions = (
        scan.image.copy(),
        truth.uncertainty_rows.copy(),
        truth.lesions * 0,
    )
    uncertainty[patch] = 6
    if dark:
        image[patch][np.arange(160)[:, None, None] > truth.rows[5][patch]] //= 3
    lesions[60, 118 : 134 if lesion else 121, 10:16] = 1
    segmentation = replace(truth, uncertainty_rows=uncertainty, lesions=lesions)
    quality = assess_quality(replace(scan, image=image), segmentation)
    assert (quality.valid[patch] != excluded).all()
    assert (quality.doubtful[patch] != excluded).all()
    assert (~quality.valid | quality.doubtful).sum() == 16 * 6
    assert screen(replace(scan, image=image), segmentation)[0].lesions.any() != excluded


def test_doubtful_bscans_are_ranked(swollen_eye):
    scan, segmentation = swollen_eye
    uncertainty = segmentation.uncertainty_rows.copy()
    for bscan, columns in [(3, 40), (17, 90), (8, 5)]:
        uncertainty[2:6, :columns, bscan] = 4
    quality = assess_quality(scan, replace(segmentation, uncertainty_rows=uncertainty))
    assert quality.review_order == (17, 3)
    assert quality.valid.all()


@pytest.mark.parametrize(("rows", "flag"), [(6, "low_confidence"), (20, "retina_not_found")])
def test_a_model_that_is_unsure_everywhere(swollen_eye, rows, flag):
    scan, segmentation = swollen_eye
    unsure = replace(segmentation, uncertainty_rows=np.full_like(segmentation.rows, rows))
    assert assess_quality(scan, unsure).flags[0].code == flag


def test_real_scans_pass_only_the_right_way_up(real_data):
    paths = sorted((real_data / "cirrus-edema" / "images").iterdir())
    paths += [
        real_data / "duke-dme" / "Subject_01.mat",
        real_data / "native" / "spectralis_line.vol",
    ]
    for path in paths:
        image = read_scan(path).image
        assert judge_appearance(image).fault is None, path
        assert judge_appearance(image[::-1]).fault is not None, path


def test_a_wide_stretch_without_a_sure_bm_is_not_measured_even_under_fluid(swollen_eye):
    scan, truth = swollen_eye
    uncertainty = truth.uncertainty_rows.copy()
    uncertainty[-1, :80] = uncertainty[-1, 100] = np.median(truth.rows[-1] - truth.rows[0]) / 2
    screened, quality = screen(scan, replace(truth, uncertainty_rows=uncertainty))
    assert not quality.valid[:80].any()
    assert quality.valid[80:].all()
    assert truth.lesions[:, :80].any()
    assert not screened.lesions[:, :80].any()

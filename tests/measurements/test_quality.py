from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage import data

from monai_ext.appearance import judge_appearance
from monai_ext.io.reading import read_scan
from monai_ext.measurements.quality import Drawing, assess_quality, screen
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
    appearance = judge_appearance(RNG.integers(0, 256, shape, dtype=np.uint8))
    assert appearance.fault
    assert appearance.signal.shape == shape[1:]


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
    image[: int(ilm.min()) - 8] = 255
    image[: int(ilm[:10].max()) + 2, :10] = 255
    valid = assess_quality(replace(scan, image=image), segmentation).valid
    assert not valid[:10].any()
    assert valid[15:].all()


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


def lose_bm(eye, columns):
    scan, truth = eye
    uncertainty = truth.uncertainty_rows.copy()
    uncertainty[-1][columns] = np.median(truth.rows[-1] - truth.rows[0]) / 2
    return scan, replace(truth, uncertainty_rows=uncertainty)


def columns_at(index):
    columns = np.zeros((136, 27), dtype=bool)
    columns[index] = True
    return columns


@pytest.mark.parametrize("lost", [np.r_[:80, 100], np.s_[:]])
def test_an_unsure_bm_costs_the_thickness_but_no_lesion(swollen_eye, lost):
    scan, unsure = lose_bm(swollen_eye, lost)
    screened, quality = screen(scan, unsure)
    assert not quality.valid[:80].any()
    assert quality.valid[80:].all() == (not isinstance(lost, slice))
    np.testing.assert_array_equal(screened.lesions, unsure.lesions)
    measurements = measure(scan, screened, quality=quality)
    assert measurements.central_subfield_thickness_um is None
    assert measurements.lesions == measure(*swollen_eye).lesions


def test_a_dark_scar_in_the_macula_is_not_the_disc(swollen_eye):
    scan, truth = lose_bm(swollen_eye, np.s_[40:100, 1:4])
    image, lesions = scan.image.copy(), truth.lesions * 0
    image[:, 40:100, 1:4] //= 2
    lesions[60, 45:55, 2] = 1
    screened, quality = screen(replace(scan, image=image), replace(truth, lesions=lesions))
    assert not quality.valid[45:55, 2].any()
    assert screened.lesions.sum() == 10


def test_a_redrawn_boundary_leaves_no_trace_of_the_exclusion(swollen_eye):
    scan, unsure = lose_bm(swollen_eye, np.s_[50:90])
    redrawn = columns_at(np.r_[50:60, 68:90])  # In between, the model was right by chance.
    corrected = replace(unsure, uncertainty_rows=unsure.uncertainty_rows * ~redrawn)
    screened, quality = screen(scan, corrected, Drawing(boundaries=redrawn))
    assert measure(scan, screened, quality=quality).to_json() == measure(*swollen_eye).to_json()


def test_a_lesion_painted_in_a_refused_bscan_counts(swollen_eye, take):
    scan, truth = take(swollen_eye, bscans=[13], pattern="line")
    noise = replace(scan, image=RNG.integers(0, 256, scan.image.shape, dtype=np.uint8))
    quality = assess_quality(noise, truth, Drawing(lesions=truth.lesions.any(axis=0)))
    assert measure(noise, truth, quality=quality).lesions == measure(scan, truth).lesions


@pytest.mark.parametrize("dark", [np.s_[:, :8, :3], np.s_[:, :20]])
def test_a_lesion_painted_in_the_dark_counts(swollen_eye, dark):
    scan, truth = swollen_eye
    image, lesions = scan.image.copy(), truth.lesions * 0
    image[dark] = 0
    lesions[50:60, 2:4, :2] = 1
    scan, drawn = replace(scan, image=image), replace(truth, lesions=lesions)
    screened, quality = screen(scan, drawn, Drawing(lesions=columns_at(np.s_[2:4, :2])))
    volume_nl = measure(scan, screened, quality=quality).lesions["IRF"].volume_nl
    assert volume_nl == pytest.approx(10 * 2 * 2 * 8 * 50 * 250 / 1e6)


def test_moving_a_boundary_everywhere_does_not_make_a_blink_dry(swollen_eye, darken):
    blink = darken(swollen_eye, bscans=np.s_[11:15])
    quality = assess_quality(*blink, Drawing(boundaries=True))
    assert not (quality.valid | quality.seen)[:, 11:15].any()


def test_nothing_counts_where_a_person_says_so(swollen_eye):
    quality = assess_quality(*swollen_eye, Drawing(True, True, ungradable=True))
    assert not quality.usable
    assert not quality.flags


def test_lesions_that_an_old_version_cleared_are_unknown_not_dry(swollen_eye):
    scan, truth = swollen_eye
    cleared = columns_at(np.s_[50:90])
    stored = replace(truth, lesions=truth.lesions * ~cleared)
    quality = assess_quality(scan, stored, Drawing(boundaries=cleared, cleared=cleared))
    measurements = measure(scan, stored, quality=quality)
    assert measurements.lesions["fluid"].volume_nl is None
    assert {flag.code for flag in measurements.flags} >= {"lesions_cleared", "lesions_withheld"}


@pytest.mark.parametrize("overhang", [2, 6, 12])
def test_a_dome_folded_over_the_top_edge_gives_no_central_thickness(swollen_eye, overhang):
    scan, truth = swollen_eye
    cut = int(truth.rows[0, 70, 13]) + overhang
    image = np.roll(scan.image, -cut, axis=0)
    image[:cut], image[-cut:] = np.maximum(image[:cut], image[: -cut - 1 : -1]), image[-cut - 1]
    rows = np.sort(np.abs(truth.rows - cut), axis=0)  # The model follows the mirror image.
    measurements = measure(replace(scan, image=image), replace(truth, rows=rows), fovea=(70, 13))
    assert measurements.central_subfield_thickness_um is None
    assert "retina_cut_off" in {flag.code for flag in measurements.flags}


@pytest.mark.parametrize("ascans", [np.s_[:], np.s_[60:], np.s_[55:85]])
def test_retina_that_fades_into_noise_is_not_counted_as_dry(swollen_eye, ascans):
    scan, truth = swollen_eye
    image, lesions, patch = scan.image.copy(), truth.lesions.copy(), np.s_[:, ascans, 12:15]
    image[patch] = 0.2 * image[patch] + RNG.rayleigh(12, image[patch].shape)
    lesions[patch] = 0
    measurements = measure(replace(scan, image=image), replace(truth, lesions=lesions))
    assert measurements.lesions["fluid"].volume_nl is None
    assert measurements.quality.seen[ascans, 12:15].mean() < 0.2


def test_an_ilm_that_the_model_cannot_find_gives_no_thickness(swollen_eye):
    scan, truth = swollen_eye
    uncertainty = truth.uncertainty_rows.copy()
    uncertainty[0, 60:80, 13] = 20
    quality = assess_quality(scan, replace(truth, uncertainty_rows=uncertainty))
    assert not quality.valid[60:80, 13].any()
    assert quality.counted[60:80, 13].all()


def test_the_optic_disc_does_not_withhold_the_mean_thickness(swollen_eye, take):
    scan, truth = take(swollen_eye, bscans=[13])
    quality = assess_quality(scan, truth)
    retina = np.arange(136)[:, None] < 110
    quality = replace(quality, valid=retina, counted=retina)
    mean_um = measure(scan, truth, quality=quality).mean_thickness_um["ILM to BM"]
    assert mean_um == pytest.approx(8 * (truth.rows[-1] - truth.rows[0])[retina].mean(), rel=1e-3)


def test_a_blank_column_takes_no_neighbour_with_it(swollen_eye):
    image = swollen_eye[0].image.copy()
    image[:, 0, 5] = 0
    signal = judge_appearance(image).signal
    assert np.flatnonzero(~signal[:, 5]).tolist() == [0]


@pytest.mark.parametrize("overhang", [-4, 25])
def test_a_model_without_layers_gives_no_volume_for_a_retina_that_is_cut_off(swollen_eye, overhang):
    scan, truth = swollen_eye
    cut = int(truth.rows[0].min()) + overhang
    fluid = Segmentation(LabelScheme((), {"IRF": ()}), (truth.lesions[cut:] == 1).view(np.uint8))
    measurements = measure(replace(scan, image=scan.image[cut:]), fluid)
    assert (measurements.lesions["IRF"].volume_nl is None) == (overhang > 0)
    assert ("retina_cut_off" in {flag.code for flag in measurements.flags}) == (overhang > 0)

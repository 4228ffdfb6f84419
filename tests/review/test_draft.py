from dataclasses import replace

import numpy as np
import pytest

from monai_ext.cohort.corrections import save_correction
from monai_ext.cohort.labels import Labels
from monai_ext.cohort.result import read_result
from monai_ext.errors import InputError
from monai_ext.layer_maps import confine_lesion_map
from monai_ext.review.draft import Draft
from monai_ext.review.edits import Carry, Line, Paint, PlaceFovea, Ungradable
from monai_ext.review.strokes import brushed, carried_line, drawn_line
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Segmentation


@pytest.fixture
def result(out):
    return read_result(out / "a")


def save(result, edits):
    draft = Draft(result, edits)
    return draft.save(review="corrected", checked=draft.drawn_bscans, author="Grader")


def of_model(result, segmentation):
    """As if the model had given this."""
    return replace(result, labels=Labels.of_model(segmentation))


def random_edit(rng):
    bscan, boundary = int(rng.integers(5, 10)), int(rng.choice([*range(11), 10, 10, 10]))
    points = (rng.uniform((-10, -10), (130, 138)) + rng.normal(0, 12, (4, 2)).cumsum(0)).tolist()
    start, stop = int(rng.integers(60)), int(rng.integers(60, 125))
    return [
        Line(bscan=bscan, boundary=boundary, points=points),
        Paint(bscan=bscan, label=int(rng.integers(5)), radius=(9, 30), points=points),
        Carry(boundary=boundary, first=4, last=bscan + 1, start=start, stop=stop),
        Ungradable(bscan=bscan, start=start, stop=start + 9, marked=bool(rng.integers(2))),
    ][rng.integers(4)]


def test_any_edits_leave_a_possible_anatomy_that_is_saved_as_it_was_shown(result):
    rng, model = np.random.default_rng(0), result.labels.segmentation
    for _ in range(3):
        edits = [random_edit(rng) for _ in range(25)]
        shown = [Draft(result, edits).packed(bscan) for bscan in (6, 7, 8)]
        result = save(result, edits)
        saved = result.visit.segmentation
        assert (np.diff(saved.rows, axis=0) >= 0).all()
        assert np.array_equal(
            confine_lesion_map(saved.lesions, saved.rows, saved.scheme), saved.lesions
        )
        for bscan, before in zip((6, 7, 8), shown, strict=True):
            assert Draft(result).packed(bscan)["lesions"] == before["lesions"]
    for name in "rows", "lesions":
        assert np.array_equal(getattr(saved, name)[..., :5], getattr(model, name)[..., :5])


def test_a_line_follows_the_hand_and_eases_into_the_old_one():
    points = [(100, 30), (200, 40), (150, 20)]
    new = drawn_line(np.full(400, 10.0), Line(bscan=0, boundary=0, points=points))
    assert new[[94, 98, 100, 125, 150, 175, 200, 206]].tolist() == [
        10,
        22,
        30,
        32.5,
        20,
        30,
        40,
        10,
    ]
    assert (drawn_line(new, Line(bscan=0, boundary=0, points=[(-9, 0), (-5, 0)])) == new).all()


def test_a_brush_is_an_ellipse_swept_along_the_stroke():
    pixels = np.zeros((50, 60), dtype=bool)
    box, mask = brushed(Paint(bscan=0, label=1, radius=(2, 5), points=[(10, 3), (40, 3)]), (50, 60))
    pixels[box] = mask
    assert np.flatnonzero(pixels[3]).tolist() == [*range(8, 43)]
    assert np.flatnonzero(pixels[:, 25]).tolist() == [*range(9)]
    assert not brushed(Paint(bscan=0, label=1, radius=(2, 5), points=[(900, -70)]), (50, 60))[
        1
    ].any()


def test_a_carried_line_ignores_the_models_error_and_follows_the_eyes_motion():
    ascans = np.arange(400)
    guide = 200 - ((ascans - 200) / 40) ** 2
    true = guide + 17 + 0.05 * ascans
    wrong = true - 60 * np.cos(((ascans - 200) / 70).clip(-1, 1) * np.pi / 2)  # wider than drawn
    carried = carried_line(wrong[None], guide[None], 0, slice(150, 250))
    np.testing.assert_allclose(carried, true, atol=1)
    assert np.array_equal(carried[:120], wrong[:120])


def test_bm_under_a_missed_ped_is_fixed_from_two_bscans(result):
    truth = result.labels.segmentation
    label, rows = truth.scheme.lesion_labels["PED"], truth.rows.copy()
    is_ped = (truth.lesions == label).any(axis=0)
    ascans, bscans = (np.flatnonzero(is_ped.any(axis=axis)).tolist() for axis in (1, 0))
    rows[-1] = np.where(is_ped, rows[-2], rows[-1])
    missed = replace(truth, rows=rows, lesions=truth.lesions * (truth.lesions != label))
    first, last, start, stop = bscans[0], bscans[-1], ascans[0] - 1, ascans[-1] + 2
    edits = []
    for bscan in first, last:
        points = [(ascan, float(truth.rows[-1, ascan, bscan])) for ascan in range(start, stop)]
        edits += [
            Line(bscan=bscan, boundary=10, points=points),
            Paint(bscan=bscan, label=label, radius=(1, 40), points=points),
        ]
    edits.append(Carry(boundary=10, first=first, last=last, start=start, stop=stop))

    saved = save(of_model(result, missed), edits)
    assert last - first > 1
    assert abs(saved.visit.segmentation.rows[-1] - truth.rows[-1])[is_ped].mean() < 1
    volume_nl = result.visit.measurements.lesions["PED"].volume_nl
    assert saved.visit.measurements.lesions["PED"].volume_nl == pytest.approx(volume_nl, rel=0.15)
    assert saved.provenance.latest.checked_bscans == [first, last]


def test_a_hidden_lesion_that_comes_back_can_be_erased(result):
    everywhere = np.ones((120, 15), dtype=bool)
    hidden = save_correction(result, ungradable=everywhere & (np.arange(15) == 7))
    erase = Paint(bscan=7, label=0, radius=(200, 200), points=[(60, 60)])
    assert result.visit.segmentation.lesions[..., 7].any()
    saved = save(hidden, [Ungradable(bscan=7, start=0, stop=120, marked=False), erase])
    assert not saved.visit.segmentation.lesions[..., 7].any()


def test_a_result_without_boundaries_is_painted_anywhere(result):
    blank = Segmentation(LabelScheme(lesions={"fluid": ()}), np.zeros((128, 120, 15), np.uint8))
    result, dab = of_model(result, blank), Paint(bscan=3, label=1, radius=(3, 3), points=[(50, 9)])
    assert Draft(result, [dab]).packed(3)["lesions"] != Draft(result).packed(3)["lesions"]
    with pytest.raises(InputError, match="no boundary 0"):
        Draft(result, [Line(bscan=3, boundary=0, points=[(5, 5)])])


def test_edits_beyond_the_result_are_refused(result):
    for edit in (
        Line(bscan=15, boundary=0, points=[(5, 5)]),
        Paint(bscan=0, label=9, radius=(1, 1), points=[(5, 5)]),
        PlaceFovea(bscan=0, ascan=120),
        Carry(boundary=0, first=0, last=15, start=0, stop=9),
    ):
        with pytest.raises(InputError, match="this result has no"):
            Draft(result, [edit])

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from monai_ext.engines.lessons import Lesson, Opinion
from tests.wet_amd import SCHEME, SPACING_UM, wet_bscan

DEPTH = np.arange(288)[:, None]


def opinion_of(rows, masks, spreads=()):
    bells = {
        n: np.exp(-(((DEPTH - r) / dict(spreads).get(n, 1)) ** 2) / 2) for n, r in rows.items()
    }
    chances = {name: np.float32(masks.get(name, 0 * masks["IRF"])) for name in SCHEME.lesions}
    return Opinion(
        {name: np.float32(bell / bell.sum(axis=0)) for name, bell in bells.items()}, chances
    )


def blank_lesson():
    rows, limits = np.full((10, 200), np.nan), np.full((2, 10, 200), np.nan)
    return Lesson(
        SCHEME, SPACING_UM, rows, limits, np.zeros((5, 288, 200), np.uint8), np.zeros(5, bool)
    )


@pytest.mark.parametrize("seed", range(3))
def test_bm_is_taught_under_a_ped_in_which_the_teacher_loses_it(seed):
    _, rows, masks = wet_bscan(seed)
    lost = masks["PED"].any(axis=0)
    climbing = rows | {"BM": np.where(lost, rows["OB-RPE"], rows["BM"])}
    lesson = blank_lesson()
    lesson.complete(opinion_of(climbing, masks, {"BM": np.where(lost, 12, 1)}))
    assert np.abs(lesson.rows[-1] - rows["BM"]).max() < 4
    assert lesson.graded.all()
    for name, mask in masks.items():
        taught = lesson.lesions[SCHEME.lesion_labels[name] - 1] > 127
        assert 2 * (taught & mask).sum() / (taught.sum() + mask.sum()) > 0.85


def test_bm_follows_an_outlines_floor_that_the_teacher_does_not_see():
    _, rows, masks = wet_bscan(0)
    under = masks["PED"].any(axis=0)
    floor = rows["BM"] + 15 * np.sin(np.pi * under.cumsum() / under.sum())
    lesson = blank_lesson()
    lesson.limits[:, -1, under] = floor[under] - 2, floor[under] + 2
    lesson.complete(opinion_of(rows, masks))
    assert np.abs(lesson.rows[-1] - floor)[under].max() < 2.01


@pytest.mark.parametrize(("core", "taught"), [(0.9, True), (0.45, False)])
def test_on_unfamiliar_scans_a_doubted_pool_is_taught_whole_if_its_core_is_sure(core, taught):
    _, rows, masks = wet_bscan(0)
    chances = 0.4 * masks["IRF"]
    chances[ndimage.binary_erosion(masks["IRF"])] = core
    lesson = replace(blank_lesson(), unfamiliar=True)
    lesson.complete(opinion_of(rows, {"IRF": chances}))
    assert (lesson.lesions[0][chances == 0.4] > 127).mean() == pytest.approx(float(taught), abs=0.2)


def test_a_persons_labels_stand():
    _, rows, masks = wet_bscan(0)
    lesson = blank_lesson()
    lesson.rows[0], lesson.graded[0] = rows["ILM"] - 3, True
    lesson.complete(opinion_of(rows, masks))
    np.testing.assert_array_equal(lesson.rows[0], rows["ILM"] - 3)
    assert masks["IRF"].any()
    assert not lesson.lesions[0].any()


def test_a_persons_ped_is_not_redrawn_or_renamed():
    _, rows, masks = wet_bscan(0)
    narrow = masks["PED"] & (np.abs(np.arange(200) - masks["PED"].sum(axis=0).argmax()) < 4)
    lesson = blank_lesson()
    lesson.lesions[2], lesson.graded[2] = 255 * narrow, True
    lesson.complete(opinion_of(rows, masks))
    np.testing.assert_array_equal(lesson.lesions.argmax(axis=0) == 2, narrow)


def test_nothing_is_taught_across_the_optic_disc_or_by_a_lost_teacher():
    _, rows, masks = wet_bscan(0)
    masks = {name: mask * False for name, mask in masks.items()}
    disc = np.abs(np.arange(200) - 150) < 30
    lesson = blank_lesson()
    lesson.complete(opinion_of(rows, masks, {"BM": np.where(disc, 30, 1)}))
    assert np.isnan(lesson.rows[-1, 125:175]).all()
    assert np.isfinite(lesson.rows[-1, :100]).all()
    lesson = blank_lesson()
    lesson.complete(opinion_of(rows, masks, {"ILM": 30}))
    assert np.isnan(lesson.rows).all()
    assert not lesson.graded.any()

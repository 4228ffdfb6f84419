import numpy as np
import pytest
import torch

from monai_ext.losses.boundary import boundary_kl_loss, gaussian_targets, limits_loss, position_loss
from monai_ext.losses.disentanglement import (
    anatomy_triplet_loss,
    reconstruction_loss,
    style_kl_loss,
    style_triplet_loss,
)
from monai_ext.losses.lesion import (
    coarse_pixels,
    known_pixels,
    lesion_dice_loss,
    resolve_coarse_marks,
    uncut_columns,
)
from monai_ext.losses.priors import (
    curvature,
    curvature_limits,
    curvature_loss,
    lesion_position_loss,
    order_loss,
)
from monai_ext.losses.weighting import SoftAdapt
from monai_ext.topology import Topology, order_boundaries

EVERYWHERE = torch.tensor(True)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_order_loss_is_zero_exactly_when_ordered():
    rows = torch.rand(2, 5, 9) * 30
    assert order_loss(rows, EVERYWHERE) > 0
    assert order_loss(order_boundaries(rows), EVERYWHERE) == 0


def test_curvature_of_a_parabola_ignores_tilt():
    columns = torch.arange(40, dtype=torch.float64)
    values = curvature(-0.03 * columns**2 + 1.7 * columns + 5, 15)
    torch.testing.assert_close(values, torch.full_like(values, 98 * 0.03 / 15))


def test_curvature_limits_come_from_graded_columns_and_bound_the_loss():
    rows = (np.arange(40.0) ** 2 * [[0.01], [0.02]])[None].astype(np.float32)
    graded = np.where(np.arange(40) < 30, rows, np.nan)
    limits = curvature_limits([graded, rows * np.nan], 15)
    np.testing.assert_allclose(limits, [0.98 / 15, 1.96 / 15], rtol=1e-3)
    valid = torch.ones(1, 1, 40, dtype=torch.bool)
    assert curvature_loss(torch.tensor(rows) * 0.9, limits, valid, span=15) == 0
    doubled = curvature_loss(torch.tensor(rows) * 2, limits, valid, span=15)
    assert doubled.item() == pytest.approx(limits.sum().item(), rel=1e-3)


def test_gaussian_targets_are_centred_distributions_with_no_divergence_from_themselves():
    reference = torch.rand(2, 3, 50) * 20 + 5
    rows, targets = gaussian_targets(reference, 30, 0.5)
    torch.testing.assert_close(targets.sum(dim=2), torch.ones_like(reference))
    assert ((rows * targets).sum(dim=2) - reference).abs().max() < 0.03
    logits = -2 * (torch.arange(30)[:, None] - reference[:, :, None]) ** 2
    assert boundary_kl_loss(logits.softmax(dim=2), reference, sigma=0.5).abs() < 1e-5
    assert boundary_kl_loss(logits.softmax(dim=2), reference + 1, sigma=0.5) > 1


def test_position_loss_averages_graded_columns():
    reference = torch.tensor([[[1.0, torch.nan, 3.0]]])
    assert position_loss(torch.zeros(1, 1, 3), reference) == 2
    assert position_loss(torch.zeros(1, 1, 3), reference, squared=True) == 5
    assert position_loss(torch.zeros(1, 1, 3), reference * torch.nan) == 0


def test_dice_skips_ungraded_bscans_and_absent_classes():
    reference = torch.zeros(2, 2, 4, 5)
    reference[0, 0, 1:3] = 1
    predicted = torch.ones_like(reference)
    predicted[0, 0] = reference[0, 0]
    graded = torch.tensor([[True, True], [False, True]])[..., None, None]
    assert lesion_dice_loss(predicted, reference, graded) == 0
    assert lesion_dice_loss(predicted, reference, EVERYWHERE).item() == pytest.approx(20 / 41)


def test_a_lesion_above_its_region_lifts_the_upper_boundary():
    lesion = torch.zeros(1, 1, 60, 1)
    lesion[0, 0, 28] = 1
    top, bottom = torch.full((1, 1, 1), 30.0, requires_grad=True), torch.full((1, 1, 1), 50.0)
    lesion_position_loss(lesion, top, bottom, EVERYWHERE).backward()
    assert top.grad.item() > 1e-3


def test_lesion_position_loss_is_finite_for_certain_lesions_far_outside():
    top = torch.full((1, 1, 2), 200.0)
    assert lesion_position_loss(torch.ones(1, 1, 60, 2), top, top + 9, EVERYWHERE).isfinite()


def test_style_triplet_wants_the_affine_view_nearer():
    style, other = torch.randn(2, 4, 15)
    assert style_triplet_loss(style, style, other) == 0
    assert style_triplet_loss(style, other, 2 * style) > 0


def test_anatomy_triplet_wants_the_restyled_view_nearer():
    one, other = (
        Topology(torch.rand(2, 3, 5) * 9, (torch.rand(2, 1, 9, 5) > 0.5).float(), None)
        for _ in range(2)
    )
    assert anatomy_triplet_loss(one, other, one) == 0
    assert anatomy_triplet_loss(one, one, other) > 0


def test_reconstruction_counts_only_the_retina_and_style_kl_is_zero_at_the_prior():
    image = torch.arange(4.0).view(1, 1, 4, 1)
    assert reconstruction_loss(0 * image, image, image > 1) == 2.5
    assert reconstruction_loss(0 * image, image, image > 9) == 0
    assert style_kl_loss(torch.zeros(2, 15), torch.zeros(2, 15)) == 0
    assert style_kl_loss(torch.ones(2, 15), torch.zeros(2, 15)) == 0.5


def test_softadapt_starts_uniform_then_follows_size_at_equal_slopes():
    rule = SoftAdapt({"a": 1, "b": 1, "off": 0}, uniform_share=0)
    assert rule(0) == {"a": 0.5, "b": 0.5}
    rule.end_epoch({"a": 4.0, "b": 2.0})
    rule.end_epoch({"a": 2.0, "b": 0.0})
    assert rule(0) == pytest.approx({"a": 0.75, "b": 0.25})


def test_softadapt_favours_rising_terms_keeps_missing_ones_and_resumes():
    rule = SoftAdapt({"rising": 1, "falling": 1, "never": 1})
    for means in ({"rising": 1.0, "falling": 3.0}, {"rising": 3.0, "falling": 1.0}):
        rule.end_epoch(means)
    weights = rule(0)
    assert sum(weights.values()) == pytest.approx(1)
    assert weights["rising"] > weights["falling"] > weights["never"] == pytest.approx(1 / 6)
    rule.end_epoch({})
    resumed = SoftAdapt({"rising": 1, "falling": 1, "never": 1})
    resumed.load_state_dict(rule.state_dict())
    assert resumed(0) == weights


def test_an_incomplete_mask_is_known_only_around_its_marks():
    marks = torch.zeros(3, 1, 40, 20)
    marks[:, :, 20, 10] = 1
    graded, incomplete = torch.tensor([[[1], [0], [0]], [[0], [1], [0]]]).bool()
    known = known_pixels(marks, graded, incomplete)
    assert known.sum(dim=(1, 2, 3)).tolist() == [800, 13 * 7, 0]
    assert known[1, 0, 14:27, 7:14].all()


def test_limits_draw_a_boundary_from_both_sides_and_from_afar():
    rows = torch.tensor([[[2.0, 19.5, 35.0, 35.0]]], requires_grad=True)
    probabilities = (-((torch.arange(40)[:, None] - rows[:, :, None]) ** 2)).softmax(dim=2)
    limits = torch.tensor([[16, 16, 16, torch.nan], [23, 23, 23, torch.nan]]).view(1, 2, 1, 4)
    limits_loss(probabilities, rows, limits).backward()
    assert rows.grad.round(decimals=4).sign().flatten().tolist() == [-1, 0, 1, 0]


def test_a_coarse_mark_goes_to_the_class_whose_region_holds_it():
    marks = torch.zeros(1, 2, 6, 1)
    marks[0, :, [1, 4]], marks[0, 0, 5] = 0.8, 1
    regions = torch.tensor([[[0.0], [3]]]), torch.tensor([[[3.0], [6]]])
    coarse = coarse_pixels(marks).nonzero()
    resolved = resolve_coarse_marks(marks, coarse, torch.zeros_like(marks), regions)[0, :, :, 0]
    expected = torch.tensor([[0, 0.8, 0, 0, 0, 1], [0, 0, 0, 0, 0.8, 0]])
    torch.testing.assert_close(resolved, expected, atol=0.02, rtol=0)


def test_columns_whose_lesion_runs_off_the_crop_are_left_out():
    marks = torch.zeros(1, 2, 10, 4)
    marks[0, 0, :3, 0] = marks[0, 1, 8:, 1] = marks[0, 0, 1:9, 2] = 1
    assert uncut_columns(marks).flatten().tolist() == [False, False, True, True]

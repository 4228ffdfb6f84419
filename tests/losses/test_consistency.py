import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_ext.losses.consistency import (
    ConsistencyRampUp,
    certain_voxels,
    disagreement_loss,
    mutual_consistency_loss,
    sharpen,
)


def logits_of(probability):
    return torch.tensor([[1 - probability, probability]], dtype=torch.float64).log()


@given(st.floats(0.01, 0.99), st.floats(0.05, 1))
def test_sharpening_is_the_papers_formula(y, temperature):
    power = 1 / temperature
    expected = y**power / (y**power + (1 - y) ** power)
    assert sharpen(logits_of(y), temperature)[0, 1].item() == pytest.approx(expected)


def test_sharpening_fixes_a_half_is_the_identity_at_one_and_survives_saturation():
    assert sharpen(logits_of(0.5), 0.1)[0, 1] == 0.5
    assert sharpen(logits_of(0.3), 1)[0, 1].item() == pytest.approx(0.3)
    assert sharpen(torch.tensor([[-1e4, 1e4]]), 0.1).tolist() == [[0, 1]]


def test_mutual_consistency_sums_the_ordered_pairs():
    logits = [logits_of(y) for y in (0.2, 0.5, 0.9)]
    expected = 2 * (0.3**2 + 0.7**2 + 0.4**2)
    assert mutual_consistency_loss(logits, temperature=1).item() == pytest.approx(expected)


def test_decoders_that_agree_are_still_pushed_towards_certainty():
    logits = logits_of(0.7).requires_grad_()
    mutual_consistency_loss([logits, logits], temperature=0.1).backward()
    assert logits.grad[0, 1] < 0


def test_detaching_removes_the_gradient_through_the_pseudo_labels():
    def gradient(detach):
        first = logits_of(0.4).requires_grad_()
        mutual_consistency_loss([first, logits_of(0.8)], temperature=1, detach=detach).backward()
        return first.grad

    torch.testing.assert_close(gradient(False), 2 * gradient(True))


@pytest.mark.parametrize(
    ("step", "weight"), [(0, math.exp(-5)), (3000, math.exp(-1.25)), (6000, 1), (14000, 1)]
)
def test_only_consistency_ramps_up(step, weight):
    weighting = ConsistencyRampUp({"dice": 0.5, "cross_entropy": 0, "consistency": 1})
    assert weighting(step / 15000) == pytest.approx({"dice": 0.5, "consistency": weight})


def test_the_limit_on_uncertainty_rises():
    probabilities = torch.tensor([[0.99, 0.01], [0.6, 0.4]])
    assert certain_voxels(probabilities, 0).flatten().tolist() == [True, False]
    assert certain_voxels(probabilities, 1).all()


def test_easy_background_dilutes_the_papers_loss_but_not_the_disagreement():
    def decoders(background):
        first = torch.tensor([20.0] * 1000 + [-20.0] * (1000 + background))
        return [torch.stack([-z, z])[None] for z in (first, first.roll(500))]

    few, many = decoders(0), decoders(98_000)
    assert mutual_consistency_loss(many, temperature=0.1) == pytest.approx(
        mutual_consistency_loss(few, temperature=0.1) / 50
    )
    for logits in (few, many):
        assert disagreement_loss(logits, logits, temperature=0.1) == pytest.approx(2 * 1000 / 2100)

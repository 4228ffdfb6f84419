import pytest
import torch

from monai_ext.networks.decoding import locate_boundaries, locate_in_columns

ROWS = torch.arange(300.0)[:, None]


def peak(centre, sigma=1.0):
    return (-(((ROWS - centre) / sigma) ** 2) / 2).softmax(dim=0).expand(300, 60)


def locate(probabilities):
    rows, spread = locate_boundaries(probabilities[None, None].clamp(min=1e-30).log())
    return rows[0, 0], spread[0, 0]


def test_a_sure_boundary_keeps_its_fractional_rows_and_spread():
    line = 100.3 + torch.arange(60) / 4
    rows, spread = locate(peak(line, 1.5))
    torch.testing.assert_close(rows[8:-8], line[8:-8], atol=0.02, rtol=0)
    torch.testing.assert_close(spread, torch.full_like(spread, 1.5), atol=0.02, rtol=0)


def test_a_faint_far_peak_raises_the_uncertainty_but_makes_no_spike():
    rows, spread = locate(0.8 * peak(100) + 0.2 * peak(250))
    assert (rows - 100).abs().max() < 2.1
    assert spread.min() > 50


def test_a_shadow_is_bridged_from_its_sides():
    probabilities = peak(100).clone()
    probabilities[:, 25:35] = peak(200, 60)[:, :10]
    rows, _ = locate(probabilities)
    assert (rows - 100).abs().max() < 2


@pytest.mark.parametrize("height", [1, 7, 64, 203])
def test_columns_get_their_plain_mean_median_and_deviation(height):
    logits = 6 * torch.randn(2, 3, height, 50, generator=torch.Generator().manual_seed(height))
    chances, depth = logits.double().softmax(dim=2), torch.arange(height)[:, None]
    mean, median = (chances * depth).sum(dim=2), (chances.cumsum(dim=2) < 0.5).sum(dim=2)
    deviation = (chances * (depth - mean[:, :, None]) ** 2).sum(dim=2).sqrt()
    rows, spread = locate_in_columns(3 * chances.float())
    torch.testing.assert_close(rows, mean.clamp(median - 2, median + 2).float(), atol=1e-3, rtol=0)
    torch.testing.assert_close(spread, deviation.float(), atol=0.02, rtol=0)

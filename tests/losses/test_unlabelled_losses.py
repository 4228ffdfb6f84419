"""The gradients by which unlabelled B-scans teach, on a retina with a known answer."""

import pytest
import torch

from monai_ext.losses.aligned_triplets import Anchor, ColumnWarp, anchor_distance
from monai_ext.losses.measured_style import measure_style, measured_reconstruction_loss
from monai_ext.networks.decoding import expected_rows
from monai_ext.schemes import LabelScheme
from monai_ext.topology import TopologyEngine, depth_below

ENGINE = TopologyEngine(LabelScheme(["ILM", "IS/OS", "IB-RPE", "BM"], {"IRF": ["ILM", "IS/OS"]}))
HEIGHT, WIDTH = 96, 40
ROWS = torch.tensor([20.3, 50.3, 58.3, 64.3]).view(1, 4, 1) + torch.linspace(0, 5, WIDTH)
CYST = torch.zeros(1, 1, HEIGHT, WIDTH)
CYST[..., 32:42, 10:20] = 1
LEVELS = torch.tensor([0.05, 0.45, 0.25, 0.85, 0.35, 0.08]).view(1, 6, 1, 1)


def speckled_bscan():
    clean = (ENGINE(ROWS, CYST).factors * LEVELS).sum(dim=1, keepdim=True)
    return clean * (1 + 0.1 * torch.randn(clean.shape, generator=torch.manual_seed(0)))


def reconstruction_gradients(image, rows, lesions):
    rows, lesions = rows.clone().requires_grad_(), lesions.clone().requires_grad_()
    topology = ENGINE(rows, lesions)
    style = measure_style(image, topology, torch.tensor(True), fluid=[0])
    measured_reconstruction_loss(image, topology, style).backward()
    return rows.grad, lesions.grad


@pytest.mark.parametrize("shift", [-3, 3])
@pytest.mark.parametrize("boundary", range(4))
def test_reconstruction_pulls_a_displaced_boundary_back_about_as_hard_as_a_label(boundary, shift):
    rows = ROWS.clone()
    rows[:, boundary] += shift
    gradient = reconstruction_gradients(speckled_bscan(), rows, CYST)[0][0, boundary]
    # The position loss gives each displaced point a gradient of one over their number.
    assert (gradient * shift / abs(shift) * ROWS.numel()).mean() > 0.1
    assert (gradient * shift > 0).float().mean() > 0.9


def test_reconstruction_grows_an_erased_cyst_and_nothing_around_it():
    gradient = reconstruction_gradients(speckled_bscan(), ROWS, 0 * CYST)[1]
    assert (gradient[CYST == 1] < 0).all()
    assert (gradient[ENGINE(ROWS, CYST).factors[:, 1:2] == 1] > 0).all()


def test_the_style_holds_each_layers_brightness_and_the_gain_a_shadow():
    image, topology = speckled_bscan(), ENGINE(ROWS, CYST)
    style = measure_style(image, topology, torch.tensor(True), fluid=[0])
    assert style.levels.flatten().tolist() == pytest.approx(LEVELS.flatten().tolist(), abs=0.05)
    image[..., 30:33] /= 2
    gain = measure_style(image, topology, torch.tensor(True), fluid=[0]).gain.flatten()
    assert gain[31] / gain[25] == pytest.approx(0.5, abs=0.05)


def test_a_warp_moves_boundaries_as_it_moves_pixels():
    torch.manual_seed(0)
    rows = ROWS.expand(16, -1, -1)
    ridges = (-(depth_below(rows, HEIGHT) ** 2) / 4).exp()
    warp = ColumnWarp.random(ridges)
    moved, pixels = warp.rows(rows), warp.pixels(ridges)
    centres = expected_rows(pixels / pixels.sum(dim=2, keepdim=True))
    inner = (moved > 6) & (moved < HEIGHT - 7)
    assert inner.float().mean() > 0.7
    assert (moved - centres)[inner].abs().max() < 0.1
    assert (moved - rows)[inner].abs().mean() > 3


def test_a_view_is_pulled_to_its_anchor_only_where_that_asks():
    logits = (-(depth_below(ROWS + 3, HEIGHT) ** 2) / 8).requires_grad_()
    lesion_logits = torch.zeros(1, 2, HEIGHT, WIDTH, requires_grad=True)
    anchor = Anchor(ROWS.clone(), torch.cat([1 - CYST, CYST], dim=1))
    anchor.rows[..., 30:], anchor.classes[..., 30:] = torch.nan, 0
    rows = expected_rows(logits.softmax(dim=2))
    anchor_distance(
        anchor, logits.softmax(dim=2), rows, lesion_logits.softmax(dim=1), sigma=1
    ).backward()
    stepped = expected_rows((logits - 100 * logits.grad).softmax(dim=2))
    assert (stepped < rows)[..., :30].all()
    assert (lesion_logits.grad[:, 1:] < 0).equal(CYST == 1)
    assert not logits.grad[..., 30:].any()
    assert not lesion_logits.grad[..., 30:].any()

from copy import deepcopy

import pytest
import torch
from torch import nn

from monai_ext.engines.muon import Muon, orthogonalised


def small_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.Conv2d(4, 6, 3), nn.Conv2d(6, 2, 1))


def learn(network, optimizer, steps):
    image = torch.linspace(-1, 1, 144).view(1, 1, 12, 12).sin()
    for _ in range(steps):
        optimizer.zero_grad()
        network(image).square().mean().backward()
        optimizer.step()


@pytest.mark.parametrize("shape", [(8, 72), (40, 18), (128, 1152)])
@pytest.mark.parametrize("scale", [1e-5, 1, 1e5])
def test_singular_values_come_near_one_and_the_vectors_stay(shape, scale):
    matrix = scale * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalised([matrix, 3 * matrix.flip(0)])[0] @ right.T
    assert (core.diagonal() - 1).abs().max() < 0.35
    assert (core - core.diagonal().diag()).abs().max() < 0.01


def test_a_zero_gradient_gives_no_update():
    assert not orthogonalised([torch.zeros(4, 9), torch.ones(4, 5)])[0].any()


def test_kernels_follow_pytorchs_muon_and_the_rest_adamw():
    ours, theirs = list(small_network().parameters()), list(small_network().parameters())
    theirs[2] = nn.Parameter(theirs[2].detach().flatten(1))
    settings = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon(ours, **settings),
        torch.optim.Muon(theirs[2:3], **settings),
        torch.optim.AdamW(theirs[:2] + theirs[3:], **settings),
    ]
    for _ in range(3):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.view_as(other).clone()
        for optimizer in optimizers:
            optimizer.step()
    for own, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close(own.view_as(other), other, rtol=0, atol=5e-4)


def test_a_restored_optimizer_continues_exactly():
    network = small_network()
    optimizer = Muon(network.parameters(), lr=0.01)
    learn(network, optimizer, 3)
    copy = deepcopy(network)
    restored = Muon(copy.parameters(), lr=0.01)
    restored.load_state_dict(deepcopy(optimizer.state_dict()))
    learn(network, optimizer, 3)
    learn(copy, restored, 3)
    torch.testing.assert_close(network.state_dict(), copy.state_dict(), rtol=0, atol=0)

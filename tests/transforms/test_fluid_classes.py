import torch

from monai_ext.schemes import LabelScheme
from monai_ext.transforms.fluid_classes import UniteFluidd

CHANCES = torch.rand(4, 5, 6, 3, generator=torch.Generator().manual_seed(0)).softmax(dim=0)


def united(*classes):
    scheme = LabelScheme(lesions={name: [] for name in classes})
    return UniteFluidd("pred", scheme)({"pred": CHANCES.clone()})["pred"]


def test_all_fluid_goes_to_the_likelier_kind():
    result, fluid = united("SRF", "PED", "IRF"), CHANCES[[1, 3]]
    assert torch.equal(result[[0, 2]], CHANCES[[0, 2]])
    torch.testing.assert_close(result[[1, 3]], fluid.sum(dim=0) * (fluid == fluid.amax(dim=0)))


def test_other_schemes_are_left_alone():
    assert torch.equal(united("fluid", "PED", "IRF"), CHANCES)

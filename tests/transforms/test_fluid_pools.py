import pytest
import torch

from monai_ext.schemes import LabelScheme
from monai_ext.transforms.fluid_pools import SettleFluidd

CHANCES = torch.rand(4, 5, 6, 3, generator=torch.Generator().manual_seed(0)).softmax(dim=0)


def settled(*classes, chances=CHANCES, image=None, **options):
    scheme = LabelScheme(lesions={name: [] for name in classes})
    image = torch.ones_like(chances[:1]) if image is None else image
    return SettleFluidd("pred", scheme, **options)({"pred": chances.clone(), "image": image})[
        "pred"
    ]


def test_all_fluid_goes_to_the_likelier_kind():
    result, fluid = settled("SRF", "PED", "IRF"), CHANCES[[1, 3]]
    torch.testing.assert_close(result[[0, 2]], CHANCES[[0, 2]])
    torch.testing.assert_close(result[[1, 3]], fluid.sum(dim=0) * (fluid == fluid.amax(dim=0)))


def test_fluid_passes_one_half_where_it_passed_the_threshold():
    result = settled("SRF", "PED", "IRF", threshold=0.55)
    assert torch.equal(result[[1, 3]].sum(dim=0) > 0.5, CHANCES[[1, 3]].sum(dim=0) > 0.55)
    torch.testing.assert_close(result.sum(dim=0), torch.ones(5, 6, 3))


def test_other_schemes_are_left_alone():
    assert torch.equal(settled("fluid", "PED", "IRF"), CHANCES)


@pytest.mark.parametrize("mirrored", [[], [2]])
@pytest.mark.parametrize(
    ("columns", "has_rpe", "is_kept"),
    [
        (slice(2, 9), False, False),
        (slice(2, 9), True, True),
        (slice(2, 30), False, True),
        (slice(45, 55), False, True),
    ],
)
def test_only_a_pool_at_the_side_without_rpe_is_the_disc(columns, has_rpe, is_kept, mirrored):
    image, chances = torch.full((1, 40, 100, 3), 0.1), torch.zeros(3, 40, 100, 3)
    image[:, 5:10], image[:, 30:34] = 0.8, 0.8 if has_rpe else 0.1
    chances[1, 15:22, columns, 1:] = 0.9
    chances[0] = 1 - chances[1]
    image, chances = image.flip(mirrored), chances.flip(mirrored)
    result = settled("IRF", "SRF", chances=chances, image=image)
    torch.testing.assert_close(result[1], chances[1] * is_kept)

import pytest
import torch
from torch import nn
from torch.nn import functional

from monai_ext.errors import InputError
from monai_ext.networks.attention import GlobalReasoningAttention
from monai_ext.networks.fluid_net import Architecture, FluidNet
from monai_ext.networks.volume_blocks import (
    DoublingConv3d,
    HalvingConv3d,
    Interpolation,
    SameConv3d,
)

SMALL = {"channels": (4, 4, 8), "encoder_blocks": (1, 1, 1), "decoder_blocks": (1, 1), "dropout": 0}
PLANAR = {"planar_levels": 2, "halve_bscans": False, "stem_stride": 2, "light_upsampling": True}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def open_attention(channels, **options):
    """Untrained attention is the identity, which would pass any test of independence."""
    attention = GlobalReasoningAttention(channels, heads=2, **options)
    for module in attention.modules():
        if isinstance(module, nn.LayerNorm):
            nn.init.ones_(module.weight)
    return attention


@pytest.mark.parametrize(
    ("decoders", "attention_channels", "parameters"),
    [
        (1, None, 9_448_866),
        (2, None, 12_347_716),
        (3, None, 15_246_566),
        (3, 128, 15_643_110),
        (3, 256, 16_826_086),
    ],
)
def test_parameter_counts_are_the_papers(decoders, attention_channels, parameters):
    with torch.device("meta"):
        network = FluidNet(
            decoders=["transposed", "trilinear", "nearest"][:decoders],
            attention=attention_channels and GlobalReasoningAttention(attention_channels),
        )
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


@pytest.mark.parametrize("backbone", ["vnet", "unet", "resnet"])
@pytest.mark.parametrize("style", [{}, PLANAR])
@pytest.mark.parametrize("shape", [(496, 9, 40), (13, 22, 1)])
def test_every_decoder_keeps_any_shape(backbone, style, shape):
    architecture = Architecture(backbone=backbone, **SMALL, **style)
    network = FluidNet(lesion_classes=3, architecture=architecture).eval()
    image = torch.rand(1, 1, *shape)
    with torch.no_grad():
        outputs = network.decode_all(image)
        assert [output.shape for output in outputs] == [(1, 4, *shape)] * 3
        torch.testing.assert_close(network(image), outputs[0])


def test_a_voxel_changes_only_logits_near_it():
    architecture = Architecture(**SMALL, **PLANAR)
    network = FluidNet(architecture=architecture).eval()
    image = torch.rand(2, 1, 96, 80, 7)
    changed = image.clone()
    changed[1, 0, 70, 10, 5] = 50
    with torch.no_grad():
        sample, _, row, column, bscan = (network(image) != network(changed)).nonzero().T
    assert sample.unique().tolist() == [1]
    assert bscan.unique().tolist() == [4, 5, 6]
    assert row.min() > 35
    assert column.max() < 45


def test_neighbours_matter_but_their_order_and_copies_do_not():
    architecture = Architecture(**SMALL, **PLANAR | {"planar_levels": 3}, neighbour_levels=[1, 2])
    network, image = FluidNet(architecture=architecture).eval(), torch.rand(1, 1, 32, 24, 5)
    with torch.no_grad():
        logits, alone = network(image), network(image[..., 2:3])
        torch.testing.assert_close(network(image.flip(-1)).flip(-1), logits)
        torch.testing.assert_close(network(image[..., [2, 2, 2]])[..., 1:2], alone)
    assert not torch.allclose(logits[..., 2:3], alone, rtol=0, atol=1e-5)


@pytest.mark.parametrize("stride", [(1, 2, 2), (2, 2, 2)])
@pytest.mark.parametrize("kind", [HalvingConv3d, DoublingConv3d])
def test_strided_convolutions_equal_pytorchs(kind, stride):
    convolution, features = kind(3, 5, stride), torch.randn(2, 3, 4, 6, 8)
    torch.testing.assert_close(convolution(features), kind.__base__.forward(convolution, features))


def test_evaluation_ignores_batch_mates_and_equals_training_on_copies():
    attention, features = open_attention(8), torch.randn(3, 8, 2, 4, 5)
    on_copies = attention(features[:1].expand(3, -1, -1, -1, -1))
    evaluated = attention.eval()(features)
    assert not torch.allclose(evaluated, features, atol=0.1)
    torch.testing.assert_close(evaluated[:1], attention(features[:1]))
    torch.testing.assert_close(evaluated[:1], on_copies[:1])


def test_training_passes_gradients_between_samples():
    features = torch.randn(2, 8, 2, 4, 5, requires_grad=True)
    open_attention(8)(features)[0].square().sum().backward()
    assert features.grad[1].abs().min() > 0


def test_attention_can_be_bypassed_in_evaluation():
    attention, features = open_attention(8, bypass_in_evaluation=True), torch.randn(2, 8, 1, 4, 5)
    assert not torch.equal(attention(features), features)
    assert torch.equal(attention.eval()(features), features)


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
@pytest.mark.parametrize("kernel", [(3, 3, 3), (1, 3, 3)])
def test_bfloat16_gradients_agree_with_float32_at_every_depth(depth, kernel):
    convolution, features = SameConv3d(32, 32, kernel), torch.randn(2, 32, depth, 4, 6)
    plain = functional.conv3d(features, convolution.weight, convolution.bias, padding="same")
    (expected,) = torch.autograd.grad(plain.square().sum(), convolution.weight)
    with torch.autocast("cpu"):
        convolution(features).float().square().sum().backward()
    assert (convolution.weight.grad - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize(("mode", "corners"), [("trilinear", True), ("nearest", None)])
def test_planar_interpolation_equals_the_3d_one(mode, corners):
    features = torch.randn(2, 3, 4, 5, 6)
    expected = functional.interpolate(features, (4, 10, 12), mode=mode, align_corners=corners)
    torch.testing.assert_close(Interpolation((1, 2, 2), mode)(features), expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Architecture(backbone="vgg"), "backbone 'vgg'"),
        (lambda: Architecture(channels=(8, 16)), "encoder_blocks"),
        (lambda: Architecture(neighbour_levels=[5]), "neighbour_levels"),
        (lambda: FluidNet(decoders=["cubic"]), "cubic"),
        (lambda: FluidNet(attention=nn.Identity(), attention_level=5), "attention_level"),
    ],
)
def test_impossible_settings_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()

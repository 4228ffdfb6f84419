import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from monai_ext.errors import InputError
from monai_ext.networks.backbones import EfficientUNet
from monai_ext.networks.pretrained import load_timm_weights, timm_layers


def test_a_colour_network_loads_for_grey_images(tmp_path):
    source, target = (EfficientUNet(decoder_channels=[8] * 4).encoder.eval() for _ in range(2))
    layers = nn.ModuleDict({name.replace(".", "/"): m for name, m in timm_layers(source).items()})
    stored = {key.replace("/", "."): value for key, value in layers.state_dict().items()}
    stored["conv_stem.weight"] = stored["conv_stem.weight"].repeat(1, 3, 1, 1) / 3
    assert stored["blocks.6.1.conv_pwl.weight"].shape == (448, 2688, 1, 1)
    save_file(stored, path := tmp_path / "model.safetensors")
    load_timm_weights(target, str(path))
    torch.testing.assert_close(target.state_dict(), source.state_dict())
    path.write_bytes(b"damaged")
    with pytest.raises(InputError, match="no pretrained weights"):
        load_timm_weights(target, str(path))

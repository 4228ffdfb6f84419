"""ImageNet weights for the EfficientNet encoder, from a file that timm publishes."""

from pathlib import Path

from monai.networks.nets.efficientnet import EfficientNetBNFeatures
from torch import nn

from monai_ext.errors import InputError
from monai_ext.extras import needing

# timm's names for the parts of a block, in the order in which MONAI's network holds them.
FIRST_STAGE_PARTS = ("conv_dw", "bn1", "se.conv_reduce", "se.conv_expand", "conv_pw", "bn2")
PARTS = ("conv_pw", "bn1", "conv_dw", "bn2", "se.conv_reduce", "se.conv_expand", "conv_pwl", "bn3")


def use_timm_conventions(encoder: EfficientNetBNFeatures) -> None:
    """Pad each convolution symmetrically, as timm does, whatever the image's size."""
    for block in list(encoder.modules()):
        for name, conv in block.named_children():
            if isinstance(conv, nn.Conv2d) and hasattr(block, f"{name}_padding"):
                conv.padding = (conv.kernel_size[0] // 2, conv.kernel_size[1] // 2)
                setattr(block, f"{name}_padding", nn.Identity())


def load_timm_weights(encoder: EfficientNetBNFeatures, source: str) -> None:
    """Load a ``model.safetensors`` file, or that of a Hugging Face repository, for grey images."""
    with needing("pretrained"):
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

    try:
        path = source if Path(source).is_file() else hf_hub_download(source, "model.safetensors")
        stored = load_file(path)
    except Exception as error:
        raise InputError(
            f"{source}: no pretrained weights ({type(error).__name__}); give a model.safetensors "
            "file of timm's EfficientNet-b4, or null to start from random weights"
        ) from error
    stored["conv_stem.weight"] = stored["conv_stem.weight"].sum(dim=1, keepdim=True)
    for name, layer in timm_layers(encoder).items():
        layer.load_state_dict({key: stored[f"{name}.{key}"] for key in layer.state_dict()})


def timm_layers(encoder: EfficientNetBNFeatures) -> dict[str, nn.Module]:
    """The encoder's convolutions and batch norms, by timm's names."""
    names = ["conv_stem", "bn1"]
    for stage, blocks in enumerate(encoder._blocks):
        parts = PARTS if stage else FIRST_STAGE_PARTS
        names += [
            f"blocks.{stage}.{index}.{part}"
            for index, _ in enumerate(blocks.children())
            for part in parts
        ]
    layers = [m for m in encoder.modules() if isinstance(m, nn.Conv2d | nn.BatchNorm2d)]
    return dict(zip(names, layers, strict=True))

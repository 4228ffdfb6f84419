"""Starting training from another bundle's weights, also under another label scheme."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.networks.utils import copy_model_state
from torch import nn

from monai_ext.errors import InputError
from monai_ext.inference.bundles import load_segmenter
from monai_ext.networks.backbones import EfficientUNet
from monai_ext.networks.fluid_net import FluidNet
from monai_ext.networks.pretrained import load_timm_weights
from monai_ext.networks.sd_retinanet import SDRetinaNet
from monai_ext.schemes import BOUNDARY_NAMES, LESION_UNIONS, LabelScheme

CONFIGS = ("train.json", "finetune.json")


def start_from(
    bundle: str | Path | None,
    *,
    network: nn.Module,
    scheme: LabelScheme,
    pretrained_encoder: str | None = None,
) -> None:
    """Copy what fits from `bundle`'s weights, if given, into `network`.

    In the heads a boundary starts as the nearest known one, and a lesion class as itself or as
    the union that holds it.

    Args:
        pretrained_encoder: ImageNet weights for an `EfficientUNet`; see `load_timm_weights`.
    """
    if pretrained_encoder is not None:
        backbone = getattr(network, "backbone", None)
        if not isinstance(backbone, EfficientUNet):
            raise InputError("pretrained_encoder needs the EfficientNet backbone; set it to null")
        load_timm_weights(backbone.encoder, pretrained_encoder)
    if bundle is None:
        return
    source = load_segmenter(bundle, device="cpu")
    _, copied, untouched = copy_model_state(network, source.network)
    if len(untouched) > len(copied):
        raise InputError(f"{bundle}: its network differs from the one to be trained")
    labels = source.scheme.lesion_labels
    parts = {p: labels[u] for u, names in LESION_UNIONS.items() if u in labels for p in names}
    classes = [0, *((parts | labels).get(name, -1) for name in scheme.lesions)]
    if isinstance(network, SDRetinaNet) and isinstance(source.network, SDRetinaNet):
        known = _depth_ranks(source.scheme)
        nearest = [np.abs(known - rank).argmin() for rank in _depth_ranks(scheme)]
        _copy_outputs(source.network, network, "boundary_head.output", nearest)
        _copy_outputs(source.network, network, "lesion_head.output", classes)
    elif isinstance(network, FluidNet) and isinstance(source.network, FluidNet):
        for old, new in zip(source.network.decoders, network.decoders, strict=False):
            _copy_outputs(old, new, "head", classes)


class StayNearStart:
    """Keeps a fine-tuned model good at the scans that it was first trained on, without those scans.

    The batch norms keep their statistics, and after the last step the weights become a mean of the
    starting and the trained ones (Wortsman et al., 2022). A model with other labels than `bundle`'s
    has more to learn, and trains freely.

    Args:
        trained_share: The trained weights' part in that mean.
    """

    def __init__(
        self, bundle: str | Path, *, network: nn.Module, scheme: LabelScheme, trained_share: float
    ) -> None:
        self.start = load_segmenter(bundle, device="cpu")
        self.network, self.scheme, self.trained_share = network, scheme, trained_share

    def attach(self, trainer: Engine) -> None:
        if self.start.scheme.channel_names == self.scheme.channel_names:
            trainer.add_event_handler(Events.EPOCH_STARTED, self._freeze_statistics)
            trainer.add_event_handler(Events.ITERATION_COMPLETED, self._average)

    def _freeze_statistics(self) -> None:
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
                module.eval()

    @torch.no_grad()
    def _average(self, trainer: Engine) -> None:
        state = trainer.state
        if state.epoch == state.max_epochs and state.iteration % (state.epoch_length or 1) == 0:
            starting = dict(self.start.network.named_parameters())
            for name, weight in self.network.named_parameters():
                if name in starting and starting[name].shape == weight.shape:
                    weight.lerp_(starting[name].to(weight.device), 1 - self.trained_share)


def _depth_ranks(scheme: LabelScheme) -> np.ndarray:
    """Each boundary's place among the standard ones. A user's own lies just under the last."""
    ranks = [-1.0]
    for name in scheme.boundaries:
        ranks.append(BOUNDARY_NAMES.index(name) if name in BOUNDARY_NAMES else ranks[-1] + 0.1)
    return np.array(ranks[1:])


def _copy_outputs(source: nn.Module, target: nn.Module, head: str, origins: Sequence[int]) -> None:
    """Give each of a head's outputs the weights of the source's output `origins[i]`, if any."""
    for name in (f"{head}.weight", f"{head}.bias"):
        new = target.get_parameter(name).data.unflatten(0, (len(origins), -1))
        old = source.get_parameter(name).data.unflatten(0, (-1, new.shape[1]))
        for index, origin in enumerate(origins):
            if origin >= 0:
                new[index] = old[origin]

"""Any 2D network, such as MONAI's `UNet`, as SD-RetinaNet's backbone."""

import torch
from monai.networks.utils import eval_mode
from torch import Tensor, nn

from monai_ext.errors import InputError
from monai_ext.networks.backbones import Backbone


class WrappedBackbone(Backbone):
    """A network that maps ``(N, 1, H, W)`` to features ``(N, C, H, W)``.

    Args:
        multiple: Of which H and W must be multiples. The default suits up to five halvings.
    """

    def __init__(self, network: nn.Module, *, multiple: int = 32) -> None:
        super().__init__()
        side = 2 * multiple
        with eval_mode(network):
            shape = tuple(getattr(network(torch.zeros(1, 1, side, side)), "shape", ()))
        if shape[2:] != (side, side):
            raise InputError(
                f"a backbone must keep the image's size, but {type(network).__name__} turns "
                f"{(1, 1, side, side)} into {shape or 'several outputs'}"
            )
        self.network = network
        self.out_channels = shape[1]
        self.stride = (1, 1)
        self.multiple = (multiple, multiple)

    def forward(self, image: Tensor) -> Tensor:
        return self.network(image)

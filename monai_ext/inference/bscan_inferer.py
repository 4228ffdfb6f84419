"""Running SD-RetinaNet over the B-scans of a volume."""

import torch
from monai.inferers.inferer import Inferer
from torch import Tensor

from monai_ext.networks.sd_retinanet import SDRetinaNet, expected_rows
from monai_ext.precision import autocast
from monai_ext.transforms.working_grid import Prediction


class BScanInferer(Inferer):
    """Predict each B-scan of a uint8 volume ``(D, h, w)`` on its own."""

    def __init__(self, *, batch_size: int = 2, amp: bool = True) -> None:
        self.batch_size = batch_size
        self.amp = amp

    def __call__(self, inputs: Tensor, network: SDRetinaNet) -> Prediction:  # type: ignore[override]
        parts = []
        for bscans in inputs.split(self.batch_size):
            with autocast(inputs.device, enabled=self.amp):
                boundary_logits, lesion_logits = network.logits(bscans[:, None] / 255)
            probabilities = boundary_logits.softmax(dim=2)
            rows = expected_rows(probabilities)
            offsets = (
                torch.arange(inputs.shape[1], device=inputs.device)[:, None] - rows[:, :, None]
            )
            spread = (probabilities * offsets**2).sum(dim=2).sqrt()
            parts.append((lesion_logits.softmax(dim=1)[:, 1:].half(), rows, spread))
        return Prediction(*(torch.cat(part).cpu() for part in zip(*parts, strict=True)))

"""Training objectives for `FluidNet`, on the batches of `data.patch_batches`."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from monai.networks.utils import eval_mode
from torch import Tensor, nn

from monai_ext.losses.boundary import masked_mean
from monai_ext.losses.consistency import (
    certain_voxels,
    disagreement_loss,
    mutual_consistency_loss,
)
from monai_ext.losses.lesion import (
    coarse_pixels,
    graded_cross_entropy,
    lesion_dice_loss,
    resolve_coarse_marks,
)
from monai_ext.networks.fluid_net import FluidNet
from monai_ext.objectives.previews import Strip, draw_preview
from monai_ext.precision import autocast
from monai_ext.schemes import LabelScheme

Batch = Mapping[str, Tensor]
# The teacher's input noise: its standard deviation, and where it is clipped.
NOISE_STD, NOISE_LIMIT = 0.1, 0.2


def _bscans(patches: Tensor) -> Tensor:
    """``(N, ..., D)`` as ``(N·D, ...)``."""
    return patches.movedim(-1, 1).flatten(0, 1)


class _PatchObjective(nn.Module):
    """The supervised terms and the preview that every method shares.

    Args:
        scheme: Names the classes in the preview, which otherwise numbers them.
    """

    def __init__(self, network: FluidNet, scheme: LabelScheme | None, amp: bool) -> None:
        super().__init__()
        self.network = network
        self.scheme = scheme
        self.amp = amp

    def _logits(self, network: FluidNet, image: Tensor) -> list[Tensor]:
        """Each decoder's, as float32 B-scans."""
        with autocast(image.device, enabled=self.amp):
            outputs = network.decode_all(image)
        return [_bscans(output).float() for output in outputs]

    def _supervised(self, logits: Sequence[Tensor], batch: Batch) -> dict[str, Tensor]:
        """Dice and cross-entropy over what was graded, summed over the decoders."""
        valid = _bscans(batch["graded"])[..., None, None]
        marks = _bscans(batch["lesions"]).where(valid, 0)
        coarse = coarse_pixels(marks).nonzero()
        dice, cross_entropy = [], []
        for decoded in logits:
            reference = resolve_coarse_marks(marks, coarse, decoded[:, 1:])
            background, lesions = decoded.softmax(dim=1).split([1, marks.shape[1]], dim=1)
            dice.append(lesion_dice_loss(lesions, reference, valid))
            cross_entropy.append(graded_cross_entropy(background, lesions, reference, valid))
        return {"dice": torch.stack(dice).sum(), "cross_entropy": torch.stack(cross_entropy).sum()}

    def preview(self, batch: Batch) -> dict[str, np.ndarray]:
        """One B-scan of each patch, with its labels (if any) and with each decoder's lesions."""
        count, classes, depth = batch["graded"].shape
        most_graded = batch["graded"].sum(dim=1).argmax(dim=1).cpu()
        shown = torch.arange(count) * depth + most_graded
        image, marks = (_bscans(batch[key])[shown] for key in ("image", "lesions"))
        strips = {"Reference, where graded": Strip(image, marks)}
        for number, logits in enumerate(self._logits(self.network, batch["image"]), start=1):
            strips[f"Decoder {number}"] = Strip(image, logits[shown].softmax(dim=1)[:, 1:])
        numbered = LabelScheme(lesions={f"class {k + 1}": () for k in range(classes)})
        return {"patches": draw_preview(strips, self.scheme or numbered)}


class MutualLearning(_PatchObjective):
    """Correlation mutual learning (CML) as in the paper. With one decoder it is supervised.

    Args:
        temperature: Of the sharpening that makes pseudo-labels.
        detach_labels: Send no gradient through them.
    """

    def __init__(
        self,
        network: FluidNet,
        *,
        temperature: float = 0.1,
        detach_labels: bool = False,
        scheme: LabelScheme | None = None,
        amp: bool = True,
    ) -> None:
        super().__init__(network, scheme, amp)
        self.temperature = temperature
        self.detach_labels = detach_labels

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits = self._logits(self.network, batch["image"])
        terms = self._supervised(logits, batch)
        if len(logits) > 1:
            terms["consistency"] = mutual_consistency_loss(
                logits, temperature=self.temperature, detach=self.detach_labels
            )
        return terms


class CrossViewLearning(_PatchObjective):
    """Mutual learning that acts where the decoders disagree. With one decoder it is supervised.

    Decoders that share an encoder and an input make the same mistakes. So here they label a patch's
    plain mirror image, and learn those labels from one another on the restyled patch.

    Args:
        temperature: Of the sharpening that makes pseudo-labels.
    """

    def __init__(
        self,
        network: FluidNet,
        *,
        temperature: float = 0.1,
        scheme: LabelScheme | None = None,
        amp: bool = True,
    ) -> None:
        super().__init__(network, scheme, amp)
        self.temperature = temperature

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        image = batch["image"]
        if len(self.network.decoders) == 1:
            return self._supervised(self._logits(self.network, image), batch)
        with eval_mode(self.network):
            opinions = [z.flip(-1) for z in self._logits(self.network, batch["plain"].flip(3))]
        logits = self._logits(self.network, image)
        consistency = disagreement_loss(logits, opinions, temperature=self.temperature)
        return self._supervised(logits, batch) | {"consistency": consistency}


class UncertaintyAwareMeanTeacher(_PatchObjective):
    """UAMT (Yu et al., 2019): on unlabelled patches, follow an averaged copy where it is certain.

    Args:
        total_steps: The length of training, over which the limit on uncertainty rises.
        decay: Of the teacher's moving average.
        passes: Noisy passes, with dropout, from which the teacher's uncertainty is estimated.
    """

    steps: Tensor

    def __init__(
        self,
        network: FluidNet,
        *,
        total_steps: int,
        decay: float = 0.99,
        passes: int = 8,
        scheme: LabelScheme | None = None,
        amp: bool = True,
    ) -> None:
        super().__init__(network, scheme, amp)
        self.teacher = copy.deepcopy(network).requires_grad_(False)
        self.total_steps = total_steps
        self.decay = decay
        self.passes = passes
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        progress = int(self.steps) / self.total_steps
        self._follow_student()
        logits = self._logits(self.network, batch["image"])
        terms = self._supervised(logits, batch)
        unlabelled = ~batch["graded"].flatten(1).any(dim=1)
        if unlabelled.any():
            target, *samples = (
                self._ask(batch["image"][unlabelled]) for _ in range(1 + self.passes)
            )
            bscans = unlabelled.repeat_interleave(batch["image"].shape[-1])
            certain = certain_voxels(torch.stack(samples).mean(dim=0), progress)
            errors = (logits[0][bscans].softmax(dim=1) - target).square()
            terms["consistency"] = masked_mean(errors, certain)
        return terms

    @torch.no_grad()
    def _follow_student(self) -> None:
        self.steps += 1
        # A plain average at first, so that the teacher soon forgets its random start.
        share = max(1 / int(self.steps), 1 - self.decay)
        for averaged, current in zip(
            self.teacher.parameters(), self.network.parameters(), strict=True
        ):
            averaged.lerp_(current, share)

    @torch.no_grad()
    def _ask(self, image: Tensor) -> Tensor:
        noise = (torch.randn_like(image) * NOISE_STD).clamp(-NOISE_LIMIT, NOISE_LIMIT)
        return self._logits(self.teacher, image + noise)[0].softmax(dim=1)

"""SD-RetinaNet's loss terms for a batch that mixes full, partial and no labels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from skimage.color import label2rgb
from torch import Tensor, nn
from torch.nn import functional

from monai_ext.data.prepared import PreparedCase
from monai_ext.geometry import rescale_coordinates
from monai_ext.losses.boundary import boundary_kl_loss, limits_loss, position_loss
from monai_ext.losses.disentanglement import (
    anatomy_triplet_loss,
    reconstruction_loss,
    style_kl_loss,
    style_triplet_loss,
)
from monai_ext.losses.lesion import (
    coarse_pixels,
    known_pixels,
    lesion_dice_loss,
    partial_cross_entropy,
    resolve_coarse_marks,
    uncut_columns,
)
from monai_ext.losses.priors import (
    curvature_limits,
    curvature_loss,
    lesion_position_loss,
    order_loss,
)
from monai_ext.networks.sd_retinanet import Anatomy, SDRetinaNet
from monai_ext.networks.style import ImageDecoder, Style, StyleEncoder
from monai_ext.precision import autocast
from monai_ext.schemes import LabelScheme
from monai_ext.topology import Topology, order_boundaries

Batch = Mapping[str, Tensor]
DISENTANGLEMENT_TERMS = ("reconstruction", "style_kl", "triplet")


class Labels(NamedTuple):
    """What a batch's labels hold, found with the step's only wait for the device.

    Attributes:
        marks: ``(N, K, H, W)``, the lesions, 0 where they are not `valid`.
        limits: ``(N, 2, S, W)``, where the boundary itself is not graded.
        limited: ``(L,)``, which of the N·S boundaries have limits.
        coarse: See `resolve_coarse_marks`.
    """

    marks: Tensor
    valid: Tensor
    limits: Tensor
    limited: Tensor
    coarse: Tensor
    has_rows: bool
    has_valid: bool
    has_marks: bool

    @classmethod
    def of(cls, batch: Batch) -> "Labels":
        valid = known_pixels(batch["lesions"], batch["graded"], batch["incomplete"])
        valid &= batch["inside"]
        marks = batch["lesions"].where(valid, 0)
        uncut = uncut_columns(marks)
        marks, valid = marks * uncut, valid & uncut
        graded = batch["rows"].isfinite()
        limits = batch["limits"].where(~graded[:, None], torch.nan)
        limited, coarse = limits.isfinite().any(dim=(1, 3)).flatten(), coarse_pixels(marks)
        found = limited.sum(), coarse.count_nonzero(), graded.any(), valid.any(), marks.sum() > 0
        lines, pixels, *present = torch.stack(found).tolist()
        indices = _indices(limited, lines)[:, 0], _indices(coarse, pixels)
        return cls(marks, valid, limits, *indices, *map(bool, present))


def _indices(mask: Tensor, count: int) -> Tensor:
    """`Tensor.nonzero`, which need not wait for the device since the count is known."""
    if count:
        return mask.nonzero_static(size=count)
    return mask.new_zeros(0, mask.ndim, dtype=torch.long)


class SDObjective(nn.Module):
    """The supervised, prior and disentanglement terms, on batches from `BScanBatches`.

    Args:
        cases: The training cases, whose graded boundaries set the curvature limits.
        scales: The terms' scales. Those at 0, or missing, are not computed.
        confine_lesions: Whether Dice also sees the lesions as the topology engine leaves them.
        dice_smoothing: See `lesion_dice_loss`, as for `dice_weights` by class.
        sigma: The width in rows of the Gaussian boundary targets.
        curvature_span: δ, in columns of the working grid.
        lesions_may_bend: Exempt columns near graded lesions from the curvature limits, as is needed
            when the limits come from healthy eyes.
        reconstruction_stride: Style and reconstruction work on this coarser grid (rows, columns).
    """

    curvature_limits: Tensor
    dice_weights: Tensor

    def __init__(
        self,
        *,
        network: SDRetinaNet,
        scheme: LabelScheme,
        cases: Sequence[PreparedCase],
        scales: Mapping[str, float],
        confine_lesions: bool = True,
        dice_smoothing: float = 1.0,
        dice_weights: Mapping[str, float] | None = None,
        sigma: float = 0.5,
        squared_position: bool = False,
        curvature_span: int = 15,
        lesions_may_bend: bool = False,
        style_dimensions: int = 15,
        reconstruction_stride: Sequence[int] = (1, 1),
        amp: bool = True,
    ) -> None:
        super().__init__()
        self.network = network
        factors = len(scheme.boundaries) + 1 + len(scheme.lesions)
        self.style_encoder = StyleEncoder(factors=factors, dimensions=style_dimensions)
        self.decoder = ImageDecoder(factors=factors, dimensions=style_dimensions)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        limits = curvature_limits((case.rows for case in cases), curvature_span)
        self.register_buffer("curvature_limits", limits)
        self.wanted = {term for term, scale in scales.items() if scale}
        self.reconstructs = not self.wanted.isdisjoint(DISENTANGLEMENT_TERMS)
        self.confine_lesions = confine_lesions
        self.dice_smoothing = dice_smoothing
        weights = torch.tensor([(dice_weights or {}).get(name, 1.0) for name in scheme.lesions])
        self.register_buffer("dice_weights", weights.float(), persistent=False)
        self.sigma = sigma
        self.squared_position = squared_position
        self.curvature_span = curvature_span
        self.lesions_may_bend = lesions_may_bend
        self.stride = tuple(reconstruction_stride)
        self.amp = amp

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        labels = Labels.of(batch)
        anatomy = self._anatomy(batch["image"])
        rows, ordered = batch["rows"], order_boundaries(anatomy.rows)
        regions = self.network.engine.regions(rows.where(rows.isfinite(), ordered.detach()))
        logits = anatomy.lesion_logits[:, 1:]
        marks = resolve_coarse_marks(labels.marks, labels.coarse, logits, regions)
        labels = labels._replace(marks=marks)
        return {
            **self._boundary_terms(rows, labels, anatomy, ordered),
            **self._lesion_terms(labels, anatomy, ordered),
            **self._prior_terms(batch, labels, anatomy, ordered),
            **(self._disentanglement_terms(batch, anatomy) if self.reconstructs else {}),
        }

    def _anatomy(self, image: Tensor) -> Anatomy:
        with autocast(image.device, enabled=self.amp):
            return self.network.anatomy(image)

    def _boundary_terms(
        self, rows: Tensor, labels: Labels, anatomy: Anatomy, ordered: Tensor
    ) -> dict[str, Tensor]:
        terms = {}
        if "kl" in self.wanted and labels.has_rows:
            terms["kl"] = boundary_kl_loss(anatomy.log_probabilities, rows, sigma=self.sigma)
        if "position" in self.wanted and labels.has_rows:
            terms["position"] = position_loss(ordered, rows, squared=self.squared_position)
        if "limits" in self.wanted and len(labels.limited):
            log_probabilities, expected, limits = (
                part.flatten(0, 1).index_select(0, labels.limited)
                for part in (anatomy.log_probabilities, anatomy.rows, labels.limits.transpose(1, 2))
            )
            terms["limits"] = limits_loss(
                log_probabilities.exp()[:, None], expected[:, None], limits[:, :, None]
            )
        return terms

    def _lesion_terms(self, labels: Labels, anatomy: Anatomy, ordered: Tensor) -> dict[str, Tensor]:
        terms, marks, valid = {}, labels.marks, labels.valid
        if "cross_entropy" in self.wanted and labels.has_valid:
            terms["cross_entropy"] = partial_cross_entropy(anatomy.lesion_logits, marks, valid)
        if "dice" in self.wanted and labels.has_marks:
            # Confined lesions alone give the head no gradient outside a misplaced region.
            views = [anatomy.lesions]
            if self.confine_lesions:
                views.append(self.network.engine.confine(ordered, anatomy.lesions))
            smoothing, weights = self.dice_smoothing, self.dice_weights
            losses = [
                lesion_dice_loss(view, marks, valid, smoothing=smoothing, weights=weights)
                for view in views
            ]
            terms["dice"] = torch.stack(losses).mean()
        return terms

    def _prior_terms(
        self, batch: Batch, labels: Labels, anatomy: Anatomy, ordered: Tensor
    ) -> dict[str, Tensor]:
        terms, inside = {}, batch["inside"]
        columns = inside.any(dim=2)
        if "order" in self.wanted:
            terms["order"] = order_loss(anatomy.rows, columns)
        if "curvature" in self.wanted:
            if self.lesions_may_bend:
                columns = columns & (labels.marks.sum(dim=(1, 2))[:, None] == 0)
            terms["curvature"] = curvature_loss(
                anatomy.rows, self.curvature_limits, columns, span=self.curvature_span
            )
        if "lesion_position" in self.wanted:
            # Where only lesions were graded, they take the prediction's place and move the layers.
            no_layers = batch["rows"].isnan().all(dim=(1, 2)).view(-1, 1, 1, 1)
            lesions = labels.marks.where(labels.valid & no_layers, anatomy.lesions)
            regions = self.network.engine.regions(ordered)
            terms["lesion_position"] = lesion_position_loss(lesions, *regions, inside)
        return terms

    def _disentanglement_terms(self, batch: Batch, anatomy: Anatomy) -> dict[str, Tensor]:
        image, topology, style = self._encode(batch["image"], anatomy)
        # Neither the vitreous nor the choroid.
        outside = (topology.factors[:, 0] + topology.factors[:, anatomy.rows.shape[1]])[:, None] > 0
        retina = ~outside & (functional.avg_pool2d(batch["inside"].float(), self.stride) == 1)
        reconstruction = self._decode(topology, style.sample())
        terms = {
            "reconstruction": reconstruction_loss(reconstruction, image, retina),
            "style_kl": style_kl_loss(*style),
        }
        if "restyled_image" in batch:
            (_, affine, affine_style), (_, restyled, restyled_style) = (
                self._encode(view, self._anatomy(view))
                for view in (batch["affine_image"], batch["restyled_image"])
            )
            terms["triplet"] = style_triplet_loss(
                style.mean, affine_style.mean, restyled_style.mean
            ) + anatomy_triplet_loss(topology, affine, restyled)
        return terms

    def _encode(self, image: Tensor, anatomy: Anatomy) -> tuple[Tensor, Topology, Style]:
        """The image, its spatial factors and its style, on the reconstruction's grid."""
        rows = functional.avg_pool1d(anatomy.rows, self.stride[1])
        pooled = functional.avg_pool2d(torch.cat([image, anatomy.lesions], dim=1), self.stride)
        image, lesions = pooled[:, :1], pooled[:, 1:]
        topology = self.network.engine(rescale_coordinates(rows, 1 / self.stride[0]), lesions)
        # In float32: on CPUs, a strided bfloat16 convolution over one column has wrong gradients.
        return image, topology, self.style_encoder(image, topology.factors)

    def _decode(self, topology: Topology, style: Tensor) -> Tensor:
        with autocast(style.device, enabled=self.amp):
            return self.decoder(topology.factors, style)

    def style(self, image: Tensor) -> Tensor:
        """The mean style factors ``(N, dimensions)`` of B-scans ``(N, 1, H, W)``."""
        return self._encode(image, self._anatomy(image))[2].mean

    def preview(self, batch: Batch) -> dict[str, np.ndarray]:
        """The batch side by side with its layers and lesions coloured, and as reconstructed."""
        image = batch["image"]
        anatomy = self._anatomy(image)
        labels = self.network.engine(anatomy.rows, anatomy.lesions).factors.argmax(dim=1)
        _, topology, style = self._encode(image, anatomy)
        painted = functional.interpolate(self._decode(topology, style.mean), image.shape[2:])
        grey, labels_row, painted_row = (
            np.hstack(list(pictures.cpu().numpy()))
            for pictures in (image[:, 0], labels, painted[:, 0])
        )
        return {
            "overlay": label2rgb(labels_row, grey, bg_label=0).clip(0, 1),
            "reconstruction": np.dstack([np.vstack([grey, painted_row])] * 3),
        }

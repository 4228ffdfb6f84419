"""SD-RetinaNet's loss terms for a batch that mixes full, partial and no labels."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_ext.data.prepared import PreparedCase
from monai_ext.geometry import rescale_coordinates
from monai_ext.losses.aligned_triplets import Anchor, ColumnWarp, anchor_distance
from monai_ext.losses.boundary import boundary_kl_loss, limits_loss, log_of, position_loss
from monai_ext.losses.disentanglement import (
    anatomy_triplet_loss,
    reconstruction_loss,
    style_kl_loss,
    style_triplet_loss,
)
from monai_ext.losses.lesion import graded_cross_entropy, lesion_dice_loss, resolve_coarse_marks
from monai_ext.losses.measured_style import (
    MeasuredStyle,
    measure_style,
    measured_reconstruction_loss,
)
from monai_ext.losses.priors import (
    curvature_limits,
    curvature_loss,
    lesion_position_loss,
    order_loss,
)
from monai_ext.networks.decoding import lean_on_sure_columns, locate_in_columns
from monai_ext.networks.sd_retinanet import Anatomy, SDRetinaNet
from monai_ext.networks.style import ImageDecoder, Style, StyleEncoder
from monai_ext.objectives.batch_labels import Batch, Labels
from monai_ext.objectives.previews import Strip, draw_preview
from monai_ext.precision import autocast
from monai_ext.schemes import LabelScheme
from monai_ext.topology import Topology, order_boundaries

DISENTANGLEMENT_TERMS = ("reconstruction", "style_kl", "triplet")
# An anchor's boundary counts where its standard deviation is under this many rows, and a pixel's
# class above this probability. Taking the probabilities themselves as targets shrank the fluid.
SURE_ROWS, SURE_PROBABILITY = 2.5, 0.8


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
        learned_style: Use the paper's style encoder, decoder and triplets. Otherwise the style is
            each region's measured brightness, and the triplets' views are aligned and compared.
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
        learned_style: bool = True,
        amp: bool = True,
    ) -> None:
        super().__init__()
        self.network = network
        self.scheme = scheme
        factors = len(scheme.boundaries) + 1 + len(scheme.lesions)
        self.style_encoder = StyleEncoder(factors=factors, dimensions=style_dimensions)
        self.decoder = ImageDecoder(factors=factors, dimensions=style_dimensions)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        limits = curvature_limits((case.rows for case in cases), curvature_span)
        self.register_buffer("curvature_limits", limits)
        self.wanted = {term for term, scale in scales.items() if scale}
        self.confine_lesions = confine_lesions
        self.dice_smoothing = dice_smoothing
        weights = torch.tensor([(dice_weights or {}).get(name, 1.0) for name in scheme.lesions])
        self.register_buffer("dice_weights", weights.float(), persistent=False)
        self.sigma = sigma
        self.squared_position = squared_position
        self.curvature_span = curvature_span
        self.lesions_may_bend = lesions_may_bend
        self.stride = tuple(reconstruction_stride)
        self.learned_style = learned_style
        self.amp = amp

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        labels = Labels.of(batch)
        if "triplet" in self.wanted and "restyled_image" in batch and not self.learned_style:
            anatomy, triplet = self._aligned_triplet(batch, labels)
            batch, terms = {**batch, "image": batch["restyled_image"]}, {"triplet": triplet}
        else:
            anatomy, terms = self._anatomy(batch["image"]), {}
        if self.learned_style and not self.wanted.isdisjoint(DISENTANGLEMENT_TERMS):
            terms = self._learned_style_terms(batch, anatomy)
        elif "reconstruction" in self.wanted:
            terms["reconstruction"] = measured_reconstruction_loss(*self._measure(batch, anatomy))
        rows, ordered = batch["rows"], order_boundaries(anatomy.rows)
        regions = self.network.engine.regions(rows.where(rows.isfinite(), ordered.detach()))
        if len(labels.coarse):
            logits = log_of(anatomy.lesions.detach())
            marks = resolve_coarse_marks(labels.marks, labels.coarse, logits, regions)
            labels = labels._replace(marks=marks)
        terms = {
            **self._boundary_terms(rows, labels, anatomy, ordered),
            **self._lesion_terms(labels, anatomy, ordered),
            **self._prior_terms(batch, labels, anatomy, ordered),
            **terms,
        }
        # Every crop may miss the labels, and a step needs a term all the same.
        return terms or {min(self.wanted): 0 * anatomy.rows.sum()}

    def _anatomy(self, image: Tensor) -> Anatomy:
        with autocast(image.device, enabled=self.amp):
            return self.network.anatomy(image)

    def _boundary_terms(
        self, rows: Tensor, labels: Labels, anatomy: Anatomy, ordered: Tensor
    ) -> dict[str, Tensor]:
        terms = {}
        if "kl" in self.wanted and labels.has_rows:
            terms["kl"] = boundary_kl_loss(anatomy.probabilities, rows, sigma=self.sigma)
        if "position" in self.wanted and labels.has_rows:
            terms["position"] = position_loss(ordered, rows, squared=self.squared_position)
        if "limits" in self.wanted and len(labels.limited):
            probabilities, expected, limits = (
                part.flatten(0, 1).index_select(0, labels.limited)
                for part in (anatomy.probabilities, anatomy.rows, labels.limits.transpose(1, 2))
            )
            terms["limits"] = limits_loss(
                probabilities[:, None], expected[:, None], limits[:, :, None]
            )
        return terms

    def _lesion_terms(self, labels: Labels, anatomy: Anatomy, ordered: Tensor) -> dict[str, Tensor]:
        terms, marks, valid = {}, labels.marks, labels.valid
        if "cross_entropy" in self.wanted and labels.has_valid:
            terms["cross_entropy"] = graded_cross_entropy(
                anatomy.background, anatomy.lesions, marks, valid
            )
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

    def _aligned_triplet(self, batch: Batch, labels: Labels) -> tuple[Anatomy, Tensor]:
        """The restyled view's anatomy, on which the other terms act, and the triplet loss."""
        anchor, restyled = self._anchor(batch, labels), batch["restyled_image"]
        warp = ColumnWarp.random(restyled)
        both = self._anatomy(torch.cat([restyled, warp.pixels(restyled)]))
        views = [Anatomy(*parts) for parts in zip(*(part.chunk(2) for part in both), strict=True)]
        distances = [
            anchor_distance(aim, v.probabilities, v.rows, _classes(v), sigma=self.sigma)
            for aim, v in zip((anchor, warp.anchor(anchor)), views, strict=True)
        ]
        return views[0], distances[0] + distances[1]

    @torch.no_grad()
    def _anchor(self, batch: Batch, labels: Labels) -> Anchor:
        """The original view's prediction, where it is sure and no label says otherwise."""
        anatomy = self._anatomy(batch["image"])
        rows, spread = locate_in_columns(anatomy.probabilities)
        rows = lean_on_sure_columns(rows, spread)
        nearest = rows.nan_to_num().round().clamp(0, batch["image"].shape[2] - 1).long()
        asked = (
            (spread < SURE_ROWS) & batch["rows"].isnan() & batch["inside"][:, 0].gather(1, nearest)
        )
        asked &= ~((rows < labels.limits[:, 0]) | (rows > labels.limits[:, 1]))
        ungraded = batch["inside"] & ~labels.valid.any(dim=1, keepdim=True)
        sure = (_classes(anatomy) > SURE_PROBABILITY) & ungraded
        return Anchor(rows.where(asked, torch.nan), sure.float())

    def _measure(self, batch: Batch, anatomy: Anatomy) -> tuple[Tensor, Topology, MeasuredStyle]:
        image, topology = self._factorise(batch["image"], anatomy)
        fluid = self.scheme.planes_in("fluid")
        return image, topology, measure_style(image, topology, self._inside(batch), fluid=fluid)

    def _learned_style_terms(self, batch: Batch, anatomy: Anatomy) -> dict[str, Tensor]:
        image, topology, style = self._encode(batch["image"], anatomy)
        # Neither the vitreous nor the choroid.
        outside = (topology.factors[:, 0] + topology.factors[:, anatomy.rows.shape[1]])[:, None] > 0
        retina = ~outside & self._inside(batch)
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

    def _inside(self, batch: Batch) -> Tensor:
        return functional.avg_pool2d(batch["inside"].float(), self.stride) == 1

    def _factorise(self, image: Tensor, anatomy: Anatomy) -> tuple[Tensor, Topology]:
        """The image and its spatial factors, on the reconstruction's grid."""
        rows = functional.avg_pool1d(anatomy.rows, self.stride[1])
        pooled = functional.avg_pool2d(torch.cat([image, anatomy.lesions], dim=1), self.stride)
        image, lesions = pooled[:, :1], pooled[:, 1:]
        return image, self.network.engine(rescale_coordinates(rows, 1 / self.stride[0]), lesions)

    def _encode(self, image: Tensor, anatomy: Anatomy) -> tuple[Tensor, Topology, Style]:
        image, topology = self._factorise(image, anatomy)
        # In float32: on CPUs, a strided bfloat16 convolution over one column has wrong gradients.
        return image, topology, self.style_encoder(image, topology.factors)

    def _decode(self, topology: Topology, style: Tensor) -> Tensor:
        with autocast(style.device, enabled=self.amp):
            return self.decoder(topology.factors, style)

    def _repaint(self, batch: Batch, anatomy: Anatomy) -> tuple[Tensor, Tensor]:
        """The style factors, and the B-scans as they paint them."""
        if self.learned_style:
            _, topology, style = self._encode(batch["image"], anatomy)
            return style.mean, self._decode(topology, style.mean)
        _, topology, measured = self._measure(batch, anatomy)
        return measured.levels.flatten(1), measured.paint(topology.factors)

    def style(self, image: Tensor) -> Tensor:
        """The style factors ``(N, dimensions)`` of B-scans ``(N, 1, H, W)``."""
        batch = {"image": image, "inside": torch.ones_like(image, dtype=torch.bool)}
        return self._repaint(batch, self._anatomy(image))[0]

    def preview(self, batch: Batch) -> dict[str, np.ndarray]:
        """The batch's labels over its prediction, and its reconstruction if that is trained."""
        image = batch["image"]
        anatomy = self._anatomy(image)
        topology = self.network.engine(anatomy.rows, anatomy.lesions)
        lesions = topology.lesions if self.confine_lesions else anatomy.lesions
        pictures = {
            "overlay": {
                "Reference, where graded": Strip(image, batch["lesions"], batch["rows"]),
                "Prediction": Strip(image, lesions, topology.rows),
            }
        }
        if "reconstruction" in self.wanted:
            painted = functional.interpolate(self._repaint(batch, anatomy)[1], image.shape[2:])
            pictures["reconstruction"] = {"B-scan": Strip(image), "Reconstruction": Strip(painted)}
        return {name: draw_preview(strips, self.scheme) for name, strips in pictures.items()}


def _classes(anatomy: Anatomy) -> Tensor:
    return torch.cat([anatomy.background, anatomy.lesions], dim=1)

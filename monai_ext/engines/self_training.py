"""Self-training: an earlier model labels what nobody graded, as far as it is sure."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from monai_ext.data.prepared import PreparedCase, Supervision
from monai_ext.engines.lessons import Lesson, Opinion
from monai_ext.inference.bands import bright_band
from monai_ext.inference.bundles import build, load_bundle
from monai_ext.inference.segmenter import Segmenter
from monai_ext.networks.folding import fold_batch_norms
from monai_ext.networks.sd_retinanet import SDRetinaNet
from monai_ext.precision import autocast
from monai_ext.schemes import LabelScheme

# Rows that the teacher sees beyond the bright band, for a BM or an ILM without signal.
MARGIN_ROWS = 32

logger = logging.getLogger(__name__)


class View(NamedTuple):
    """A change to a B-scan that leaves its anatomy as it is. `zoom` is lateral."""

    mirrored: bool = False
    zoom: float = 1.0


VIEWS = (View(), View(mirrored=True))
# In a narrower view the teacher sees across pools that are wider than any it was trained on.
UNFAMILIAR_VIEWS = (View(), View(mirrored=True, zoom=0.75))


def load_teacher(
    bundle: str | Path | None,
    *,
    spacing_um: Sequence[float],
    device: torch.device | str = "cpu",
    most_ungraded: int = 8,
    unfamiliar: bool = False,
) -> ModelTeacher | None:
    """The teacher that `bundle` makes, if it is an SD-RetinaNet on the same working grid."""
    if bundle is None:
        return None
    config = load_bundle(bundle, device=device)
    segmenter = build(config, "segmenter")
    same_grid = list(build(config, "working_spacing_um")) == list(spacing_um)
    if isinstance(segmenter.network, SDRetinaNet) and same_grid:
        return ModelTeacher(
            segmenter, spacing_um=spacing_um, most_ungraded=most_ungraded, unfamiliar=unfamiliar
        )
    logger.warning("%s cannot teach, as it has another kind of network or working grid", bundle)
    return None


class ModelTeacher:
    """Completes prepared cases with a trained model's labels. A person's labels always stand.

    It teaches the boundaries and classes that it shares with the student, by name.

    Args:
        most_ungraded: Of a volume's ungraded B-scans it labels this many, evenly spread, and leaves
            out the others, which would add little.
        unfamiliar: Whether the scans may be of a kind that it was not trained on; see `Lesson`.
    """

    def __init__(
        self,
        segmenter: Segmenter,
        *,
        spacing_um: Sequence[float],
        most_ungraded: int,
        unfamiliar: bool = False,
    ) -> None:
        self.network = cast(SDRetinaNet, fold_batch_norms(segmenter.network))
        self.scheme, self.device = segmenter.scheme, segmenter.device
        self.unfamiliar = unfamiliar
        self.weights_hash = segmenter.weights_hash
        self.spacing_um, self.most_ungraded = spacing_um, most_ungraded
        self.views = UNFAMILIAR_VIEWS if unfamiliar else VIEWS

    def __repr__(self) -> str:
        return f"ModelTeacher({self.weights_hash}, {self.most_ungraded}, {self.unfamiliar})"

    def teach(self, case: PreparedCase, scheme: LabelScheme) -> dict[str, np.ndarray]:
        """All of the case's arrays by name, for a model of `scheme`."""
        supervision = case.supervision
        ungraded = np.flatnonzero(supervision == Supervision.NOTHING)
        parts = np.array_split(ungraded, self.most_ungraded)
        kept = sorted([*np.flatnonzero(supervision), *(p[len(p) // 2] for p in parts if len(p))])
        arrays = case.arrays(kept)
        for image, rows, limits, lesions, graded, _ in zip(*arrays.values(), strict=True):
            if np.isnan(rows).any() or not graded.all():
                band = _band(image, rows, lesions)
                lines, bounds = rows - band.start, limits - band.start
                lesson = Lesson(
                    scheme,
                    self.spacing_um,
                    lines,
                    bounds,
                    lesions[:, band],
                    graded,
                    self.unfamiliar,
                )
                lesson.complete(self._opinion(image[band]))
                np.copyto(rows, lines + band.start, where=np.isnan(rows))
                limits[:] = bounds + band.start
        return arrays

    @torch.no_grad()
    def _opinion(self, image: np.ndarray) -> Opinion:
        """The mean of the predictions for the views of a B-scan."""
        bscan = torch.from_numpy(image / np.float32(255))[None, None].to(self.device)
        chances = torch.stack([self._predict(bscan, view) for view in self.views]).mean(dim=0)
        boundaries, lesions = np.split(chances.cpu().numpy(), [len(self.scheme.boundaries)])
        return Opinion(
            dict(zip(self.scheme.boundaries, boundaries, strict=True)),
            dict(zip(self.scheme.lesions, lesions, strict=True)),
        )

    def _predict(self, bscan: Tensor, view: View) -> Tensor:
        """The boundaries' and classes' probabilities ``(S + K, H, W)``, on the B-scan's grid."""
        width, mirror = bscan.shape[3], [2] if view.mirrored else []
        seen = _with_width(bscan[0], round(width * view.zoom)).flip(mirror)
        with autocast(self.device):
            boundaries, lesions = self.network.logits(seen[None])
        planes = torch.cat([boundaries[0].softmax(dim=1), lesions[0].softmax(dim=0)[1:]])
        return _with_width(planes.flip(mirror), width)


def _with_width(planes: Tensor, width: int) -> Tensor:
    same = planes.shape[2] == width
    return planes if same else functional.interpolate(planes, width, mode="linear")


def _band(image: np.ndarray, rows: np.ndarray, lesions: np.ndarray) -> slice:
    """The rows of a B-scan that hold its tissue and all its labels, with a margin."""
    bright = bright_band(torch.from_numpy(image / np.float32(255))[None, None])
    marked = np.flatnonzero(lesions.any(axis=(0, 2)))
    held = np.concatenate([[bright.start, bright.stop], marked, rows[np.isfinite(rows)]])
    return slice(max(int(held.min()) - MARGIN_ROWS, 0), int(held.max()) + MARGIN_ROWS)

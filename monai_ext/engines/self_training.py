"""Self-training: an earlier model labels what nobody graded, as far as it is sure."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from monai_ext.data.prepared import PreparedCase, Supervision
from monai_ext.engines.lessons import Lesson, Opinion
from monai_ext.inference.bscan_inferer import bright_band
from monai_ext.inference.bundles import build, load_bundle
from monai_ext.inference.segmenter import Segmenter
from monai_ext.networks.folding import fold_batch_norms
from monai_ext.networks.sd_retinanet import SDRetinaNet
from monai_ext.precision import autocast
from monai_ext.schemes import LabelScheme

# Rows that the teacher sees beyond the bright band, for a BM or an ILM without signal.
MARGIN_ROWS = 32

logger = logging.getLogger(__name__)


def load_teacher(
    bundle: str | Path | None,
    *,
    spacing_um: Sequence[float],
    device: torch.device | str = "cpu",
    most_ungraded: int = 8,
) -> "ModelTeacher | None":
    """The teacher that `bundle` makes, if it is an SD-RetinaNet on the same working grid."""
    if bundle is None:
        return None
    config = load_bundle(bundle, device=device)
    segmenter = build(config, "segmenter")
    same_grid = list(build(config, "working_spacing_um")) == list(spacing_um)
    if isinstance(segmenter.network, SDRetinaNet) and same_grid:
        return ModelTeacher(segmenter, spacing_um=spacing_um, most_ungraded=most_ungraded)
    logger.warning("%s cannot teach, as it has another kind of network or working grid", bundle)
    return None


class ModelTeacher:
    """Completes prepared cases with a trained model's labels. A person's labels always stand.

    It teaches the boundaries and classes that it shares with the student, by name.

    Args:
        most_ungraded: Of a volume's ungraded B-scans it labels this many, evenly spread, and leaves
            out the others, which would add little.
    """

    def __init__(
        self, segmenter: Segmenter, *, spacing_um: Sequence[float], most_ungraded: int
    ) -> None:
        self.network = cast(SDRetinaNet, fold_batch_norms(segmenter.network))
        self.scheme, self.device = segmenter.scheme, segmenter.device
        self.weights_hash = segmenter.weights_hash
        self.spacing_um, self.most_ungraded = spacing_um, most_ungraded

    def __repr__(self) -> str:
        return f"ModelTeacher({self.weights_hash}, {self.most_ungraded})"

    def teach(self, case: PreparedCase, scheme: LabelScheme) -> dict[str, np.ndarray]:
        """All of the case's arrays by name, for a model of `scheme`."""
        supervision = case.supervision
        ungraded = np.flatnonzero(supervision == Supervision.NOTHING)
        parts = np.array_split(ungraded, self.most_ungraded)
        kept = sorted([*np.flatnonzero(supervision), *(p[len(p) // 2] for p in parts if len(p))])
        names = ("image", "rows", "limits", "lesions", "lesions_graded", "supervision")
        arrays = {name: getattr(case, name)[kept] for name in names}
        for image, rows, limits, lesions, graded, _ in zip(*arrays.values(), strict=True):
            if np.isnan(rows).any() or not graded.all():
                lesson = Lesson(scheme, self.spacing_um, rows, limits, lesions, graded)
                lesson.complete(self._opinion(image))
        return arrays

    @torch.no_grad()
    def _opinion(self, image: np.ndarray) -> Opinion:
        """The mean of the predictions for a B-scan and for its mirror image."""
        bscan = torch.from_numpy(image / np.float32(255))[None, None]
        band = bright_band(bscan)
        band = slice(max(band.start - MARGIN_ROWS, 0), band.stop + MARGIN_ROWS)
        views = torch.cat([bscan[:, :, band], bscan[:, :, band].flip(3)]).to(self.device)
        with autocast(self.device):
            boundary_logits, lesion_logits = self.network.logits(views)

        def by_name(views: Tensor, names: Sequence[str]) -> dict[str, np.ndarray]:
            planes = np.zeros((len(names), *image.shape), dtype=np.float32)
            planes[:, band] = ((views[0] + views[1].flip(2)) / 2).cpu().numpy()
            return dict(zip(names, planes, strict=True))

        return Opinion(
            by_name(boundary_logits.softmax(dim=2), self.scheme.boundaries),
            by_name(lesion_logits.softmax(dim=1)[:, 1:], list(self.scheme.lesions)),
        )

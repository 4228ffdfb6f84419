"""The labels of a batch from `BScanBatches`, sorted out before the network runs."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from monai_ext.losses.lesion import coarse_pixels, known_pixels, uncut_columns

Batch = Mapping[str, Tensor]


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
    def of(cls, batch: Batch) -> Labels:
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

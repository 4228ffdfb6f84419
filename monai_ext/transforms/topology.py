"""The topology engine as a MONAI transform, for any model's output or a person's edit."""

from collections.abc import Hashable, Mapping, Sequence

import torch
from monai.config.type_definitions import NdarrayOrTensor
from monai.transforms.transform import MapTransform, Transform
from monai.utils.type_conversion import convert_to_dst_type, convert_to_tensor

from monai_ext.errors import InputError
from monai_ext.schemes import LabelScheme
from monai_ext.topology import TopologyEngine, order_boundaries


class CorrectTopology(Transform):
    """Order boundaries, and clear lesions outside the regions that `scheme` permits."""

    def __init__(self, scheme: LabelScheme) -> None:
        self.counts = len(scheme.boundaries), len(scheme.lesions)
        self.engine = TopologyEngine(scheme)

    def __call__(  # type: ignore[override]
        self, rows: NdarrayOrTensor, lesions: NdarrayOrTensor
    ) -> tuple[NdarrayOrTensor, NdarrayOrTensor]:
        """Return both corrected, in their own shapes and types, the lesions binary.

        Args:
            rows: Finite boundaries, ``(S, W)`` or ``(S, W, D)``.
            lesions: Masks or probabilities, ``(K, H, W)`` or ``(K, H, W, D)``.
        """
        if (len(rows), len(lesions)) != self.counts or rows.shape[1:] != lesions.shape[2:]:
            raise InputError(
                f"expected {self.counts[0]} boundaries and {self.counts[1]} lesion channels over "
                f"the same columns, not {tuple(rows.shape)} and {tuple(lesions.shape)}"
            )
        # Columns are independent, so a volume is corrected as one wide B-scan.
        lines = convert_to_tensor(rows, dtype=torch.float32).flatten(1)[None]
        masks = convert_to_tensor(lesions, dtype=torch.float32).flatten(2)[None]
        if not lines.isfinite().all():
            raise InputError("boundaries must be finite; fill the ungraded columns first")
        ordered = order_boundaries(lines)
        confined = self.engine.confine(ordered, masks)
        return (
            convert_to_dst_type(ordered.reshape(rows.shape), rows)[0],
            convert_to_dst_type(confined.reshape(lesions.shape), lesions)[0],
        )


class CorrectTopologyd(MapTransform):
    """Dictionary version of `CorrectTopology`, for the keys of the boundaries and the lesions."""

    def __init__(
        self, scheme: LabelScheme, *, keys: Sequence[Hashable] = ("rows", "lesions")
    ) -> None:
        super().__init__(keys)
        if len(self.keys) != 2:
            raise InputError(f"expected the keys of the boundaries and the lesions, not {keys!r}")
        self.transform = CorrectTopology(scheme)

    def __call__(self, data: Mapping[Hashable, NdarrayOrTensor]) -> dict[Hashable, NdarrayOrTensor]:
        corrected = self.transform(*(data[key] for key in self.keys))
        return {**data, **dict(zip(self.keys, corrected, strict=True))}

"""Layers and lesions as the one label map that an editor shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monai_ext.errors import InputError
from monai_ext.layer_maps import layer_map
from monai_ext.schemes import LESION_UNIONS, LabelScheme
from monai_ext.volume import Segmentation

# A dab of these on a B-scan says that a person found it right.
MARKS = CHECKED_LAYERS, CHECKED_LESIONS = "checked layers", "checked lesions"
BETWEEN = " to "


def overlap(first: str, second: str) -> bool:
    """Whether two lesion classes are the same, or one is part of the other."""
    first_parts, second_parts = ({*LESION_UNIONS.get(name, [name])} for name in (first, second))
    return bool(first_parts & second_parts)


@dataclass(frozen=True)
class Segments:
    """What the values of a label map mean: i + 1 marks ``names[i]``, as 3D Slicer needs it."""

    names: tuple[str, ...] = ()

    @property
    def values(self) -> dict[str, int]:
        """The value of each name."""
        return {name: value for value, name in enumerate(self.names, start=1)}

    @property
    def layers(self) -> list[str]:
        """The layers, shallowest first."""
        return [name for name in self.names if BETWEEN in name]

    @property
    def boundaries(self) -> list[str]:
        """The boundaries of the layers."""
        return list(dict.fromkeys(end for layer in self.layers for end in layer.split(BETWEEN)))

    @property
    def lesions(self) -> list[str]:
        """The lesion classes."""
        return [name for name in self.names if BETWEEN not in name and name not in MARKS]

    def by_kind(self) -> Segments:
        """The same segments in the order layers, lesions, marks."""
        return Segments((*self.layers, *self.lesions, *(m for m in MARKS if m in self.names)))

    def holding(self, schemes: Sequence[LabelScheme]) -> Segments:
        """These segments with their values, and after them what else `schemes` segment.

        Layers that exist stay as they are, so a model with more boundaries is shown with fewer.
        """
        layered = sorted((s for s in schemes if s.boundaries), key=lambda s: len(s.boundaries))
        layers = self.layers or (list(layered[0].layer_labels) if layered else [])
        lesions = [name for scheme in (*layered, *schemes) for name in scheme.lesions]
        marks = [mark for mark, kind in zip(MARKS, (layers, lesions), strict=True) if kind]
        grown = Segments(tuple(dict.fromkeys([*self.names, *layers, *lesions, *marks])))
        for scheme in layered:
            if lacking := [name for name in grown.boundaries if name not in scheme.boundaries]:
                raise InputError(
                    f"the labels have the boundaries {', '.join(lacking)}, which a bundle lacks; "
                    "serve that bundle on its own, with another folder after -o"
                )
        return grown

    def results_of(self, scheme: LabelScheme) -> Segments:
        """The segments that a model's result replaces: with layers, all of the anatomy."""
        if not scheme.boundaries:
            alike = [name for name in self.lesions for own in scheme.lesions if overlap(name, own)]
            return Segments(tuple(dict.fromkeys([*scheme.lesions, *alike])))
        return Segments(self.names[: max(map(self.values.__getitem__, self.layers + self.lesions))])

    def flatten(self, segmentation: Segmentation) -> np.ndarray:
        """A model's result as ``(H, W, D)`` uint8. Lesions cover layers."""
        scheme, lesions = segmentation.scheme, segmentation.lesions
        if segmentation.rows is None:
            return self.relabel(lesions, list(scheme.lesions))
        rows = segmentation.rows[[scheme.boundaries.index(name) for name in self.boundaries]]
        labels = layer_map(rows, len(lesions))
        for bscan in range(labels.shape[2]):
            layers, found = labels[..., bscan], lesions[..., bscan]
            np.maximum(layers, (found + len(self.layers)) * (found > 0), out=layers)
        return self.relabel(labels, [*self.layers, *scheme.lesions])

    def relabel(self, labels: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """Give these segments' values to a map ``(H, W, D)`` in which i + 1 marks ``names[i]``.

        A segment of another name is ignored while it is empty.
        """
        if (highest := int(labels.max())) > len(names):
            raise InputError(f"the label holds the value {highest} but names {len(names)} segments")
        if tuple(names[:highest]) == self.names[:highest]:
            return labels
        for value, name in enumerate(names[:highest], start=1):
            if name not in self.names and (labels == value).any():
                raise InputError(
                    f"the segment {name!r} is unknown; delete it or name it one of "
                    f"{list(self.names)}"
                )
        values = np.array([0, *(self.values.get(name, 0) for name in names)], dtype=np.uint8)
        bscans = labels.transpose(2, 0, 1)
        relabelled = np.zeros(bscans.shape, dtype=np.uint8)
        for target, bscan in zip(relabelled, bscans, strict=True):
            rows = bscan.any(axis=1)
            target[rows] = values.take(bscan[rows])
        return relabelled.transpose(1, 2, 0)

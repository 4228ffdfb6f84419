"""Layers and lesions as the one label map that an editor shows."""

from collections.abc import Sequence

import numpy as np

from monai_ext.errors import InputError
from monai_ext.schemes import LabelScheme
from monai_ext.topology import layer_map
from monai_ext.volume import Segmentation

# A dab of these on a B-scan says that a person found it right.
CHECKED_LAYERS, CHECKED_LESIONS = "checked layers", "checked lesions"


def anatomy_labels(scheme: LabelScheme) -> dict[str, int]:
    """The layers and then the lesions, counted from 1 without gaps, as 3D Slicer needs them."""
    return _numbered([*scheme.layer_labels, *scheme.lesions])


def editor_labels(scheme: LabelScheme) -> dict[str, int]:
    """`anatomy_labels`, followed by the marks that apply."""
    marks = {CHECKED_LAYERS: scheme.boundaries, CHECKED_LESIONS: scheme.lesions}
    return _numbered([*anatomy_labels(scheme), *(mark for mark in marks if marks[mark])])


def _numbered(names: Sequence[str]) -> dict[str, int]:
    return {name: label for label, name in enumerate(names, start=1)}


def common_scheme(schemes: Sequence[LabelScheme]) -> LabelScheme:
    """The scheme whose label map can hold what each of `schemes` segments."""
    fullest = max(schemes, key=lambda scheme: (len(scheme.boundaries), len(scheme.lesions)))
    for scheme in schemes:
        same_layers = list(scheme.boundaries) in ([], list(fullest.boundaries))
        if not same_layers or not set(scheme.lesions) <= set(fullest.lesions):
            raise InputError("the bundles segment different layers or lesions; serve one at a time")
    return fullest


def flatten(segmentation: Segmentation) -> np.ndarray:
    """``(H, W, D)`` uint8 with the values of `anatomy_labels`. Lesions cover layers."""
    lesions = segmentation.lesions
    if segmentation.rows is None:
        return lesions
    labels = layer_map(segmentation.rows, len(lesions))
    return np.add(lesions, len(segmentation.rows) - 1, out=labels, where=lesions > 0)


def flatten_as(segmentation: Segmentation, scheme: LabelScheme) -> np.ndarray:
    """`flatten` with the values of a scheme that holds at least the segmentation's own."""
    labels, names = flatten(segmentation), list(anatomy_labels(segmentation.scheme))
    same_values = names == list(anatomy_labels(scheme))[: len(names)]
    return labels if same_values else relabel(labels, names, scheme)


def relabel(labels: np.ndarray, names: Sequence[str], scheme: LabelScheme) -> np.ndarray:
    """Give the values of `editor_labels` to a map ``(H, W, D)`` in which i + 1 marks ``names[i]``.

    A segment of another name is ignored while it is empty.
    """
    known = editor_labels(scheme)
    if (highest := int(labels.max())) > len(names):
        raise InputError(f"the label holds the value {highest} but names {len(names)} segments")
    for value, name in enumerate(names[:highest], start=1):
        if name not in known and (labels == value).any():
            raise InputError(
                f"the segment {name!r} is unknown; delete it or name it one of {list(known)}"
            )
    values = np.array([0, *(known.get(name, 0) for name in names)], dtype=np.uint8)
    bscans = np.stack([values[bscan] for bscan in labels.transpose(2, 0, 1)])
    return bscans.transpose(1, 2, 0)

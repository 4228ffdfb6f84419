"""What a person has graded, told from a saved label map and the models' proposals.

On each B-scan the layers, and each lesion class, are graded if they are drawn and differ from every
proposal, or if the B-scan bears their mark. Maps here have the values of `segments.editor_labels`.
"""

from collections.abc import Collection, Sequence

import numpy as np

from monai_ext.errors import InputError
from monai_ext.label_server.segments import (
    CHECKED_LAYERS,
    CHECKED_LESIONS,
    anatomy_labels,
    editor_labels,
)
from monai_ext.layer_maps import boundaries_from_layer_map
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Annotation, LesionGrading


def grade(
    saved: np.ndarray,
    proposals: Sequence[np.ndarray],
    scheme: LabelScheme,
    *,
    segments: Collection[str],
) -> Annotation:
    """The part of `saved` ``(H, W, D)`` that a person answers for.

    Args:
        proposals: Everything that models have made of this scan.
        segments: The names in the editor. A class whose segment was deleted is not graded.
    """
    values, layer_count = editor_labels(scheme), len(scheme.layer_labels)
    marks = saved > len(anatomy_labels(scheme))
    for proposal in proposals:
        if len(covered := np.flatnonzero((marks & (proposal > 0)).any(axis=(0, 1)))):
            raise InputError(
                f"a 'checked' mark covers the retina on B-scan {covered[0]}; "
                "undo it and paint it in the empty space above or below"
            )
    drawn = saved * ~marks

    rows = np.full((len(scheme.boundaries), *saved.shape[1:]), np.nan, dtype=np.float32)
    if scheme.boundaries:
        checked = (saved == values[CHECKED_LAYERS]).any(axis=(0, 1))
        for index, bscan in enumerate(drawn.transpose(2, 0, 1)):
            changed = (_layers_differ(bscan, p[..., index], layer_count) for p in proposals)
            if (checked[index] or all(changed)) and _shows_every_layer(bscan, layer_count):
                rows[..., index] = _visible_boundaries(bscan, layer_count)

    lesions = {}
    for name in filter(segments.__contains__, scheme.lesions):
        mask = drawn == values[name]
        graded = mask.any(axis=(0, 1))
        for proposal in proposals:
            graded &= (mask != (proposal == values[name])).any(axis=(0, 1))
        graded |= (saved == values[CHECKED_LESIONS]).any(axis=(0, 1))
        lesions[name] = LesionGrading(mask & graded, graded)
    return Annotation(dict(zip(scheme.boundaries, rows, strict=True)), lesions)


def bscans_with_layers(annotation: Annotation) -> list[int]:
    """The B-scans on which some boundary is graded."""
    graded = [np.isfinite(rows).any(axis=0) for rows in annotation.boundaries.values()]
    return np.flatnonzero(np.any(graded, axis=0)).tolist()


def updated(earlier: Annotation, newer: Annotation) -> Annotation:
    """`newer`, and `earlier` on the B-scans that `newer` does not grade."""
    regraded = bscans_with_layers(newer)
    boundaries = {**newer.boundaries}
    for name, rows in earlier.boundaries.items():
        boundaries[name] = rows.copy()
        boundaries[name][:, regraded] = newer.boundaries[name][:, regraded]
    lesions = {**earlier.lesions, **newer.lesions}
    for name in earlier.lesions.keys() & newer.lesions.keys():
        old, new = earlier.lesions[name], newer.lesions[name]
        mask = np.where(new.graded, new.mask, old.mask)
        lesions[name] = LesionGrading(mask, new.graded | old.graded)
    return Annotation(boundaries, lesions)


def _shows_every_layer(bscan: np.ndarray, layer_count: int) -> bool:
    """A layer that nobody drew would otherwise count as one without thickness."""
    return bool(np.bincount(bscan.ravel(), minlength=layer_count + 1)[1 : layer_count + 1].all())


def _hidden(bscan: np.ndarray, layer_count: int) -> np.ndarray:
    """Where a B-scan ``(H, W)`` cannot tell the layer: in lesions, and where one was erased."""
    drawn = bscan > 0
    inside = np.logical_or.accumulate(drawn) & np.logical_or.accumulate(drawn[::-1])[::-1]
    return (bscan > layer_count) | (inside & ~drawn)


def _layers_differ(bscan: np.ndarray, proposal: np.ndarray, layer_count: int) -> bool:
    differs = (bscan != proposal) & (proposal <= layer_count)
    return bool(differs.any() and (differs & ~_hidden(bscan, layer_count)).any())


def _visible_boundaries(bscan: np.ndarray, layer_count: int) -> np.ndarray:
    """``(S, W)`` rows, NaN where a boundary may lie anywhere behind a lesion or a hole."""
    height, width = bscan.shape
    # Each lesion takes the layer above it, or else a tall one would cut the retina in two.
    is_lesion = bscan > layer_count
    above = np.maximum.accumulate(np.arange(height)[:, None] * ~is_lesion)
    layers = np.take_along_axis(bscan * ~is_lesion, above, axis=0)
    rows = boundaries_from_layer_map(layers[..., None], layer_count + 1)[..., 0]

    hidden = np.pad(_hidden(bscan, layer_count), ((1, 1), (0, 0)))
    first_rows, columns = np.ceil(np.nan_to_num(rows)).astype(np.intp), np.arange(width)
    return np.where(hidden[first_rows, columns] | hidden[first_rows + 1, columns], np.nan, rows)

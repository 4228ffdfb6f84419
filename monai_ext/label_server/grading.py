"""What a person has graded, told from a saved label map and the models' proposals.

On each B-scan the layers, and each lesion class, are graded if they are drawn and differ from every
proposal, or if the B-scan bears their mark. A union such as fluid is judged as one with its parts.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from monai_ext.errors import InputError
from monai_ext.label_server.segments import CHECKED_LAYERS, CHECKED_LESIONS, Segments, overlap
from monai_ext.layer_maps import boundaries_from_layer_map
from monai_ext.schemes import LESION_UNIONS
from monai_ext.volume import Annotation, LesionGrading


def grade(
    saved: np.ndarray,
    proposals: Sequence[np.ndarray],
    segments: Segments,
    *,
    in_editor: Collection[str],
) -> Annotation:
    """The part of `saved` ``(H, W, D)`` that a person answers for.

    Args:
        proposals: Everything that models have made of this scan.
        segments: What the values in `saved` and `proposals` mean.
        in_editor: The segments' names in the editor. A class that was deleted is not graded.
    """
    names, segments = segments.names, segments.by_kind()
    saved, *proposals = (segments.relabel(labels, names) for labels in (saved, *proposals))
    values, layer_count = segments.values, len(segments.layers)
    marks = saved > layer_count + len(segments.lesions)
    for proposal in proposals:
        if len(covered := np.flatnonzero(_on_bscans(marks & (proposal > 0)))):
            raise InputError(
                f"a 'checked' mark covers the retina on B-scan {covered[0]}; "
                "undo it and paint it in the empty space above or below"
            )
    drawn = saved * ~marks

    rows = np.full((len(segments.boundaries), *saved.shape[1:]), np.nan, dtype=np.float32)
    if layer_count:
        checked = _on_bscans(saved == values[CHECKED_LAYERS])
        for index, bscan in enumerate(drawn.transpose(2, 0, 1)):
            proposed = [proposal[..., index] for proposal in proposals]
            changed = (_layers_differ(bscan, proposal, layer_count) for proposal in proposed)
            if (checked[index] or all(changed)) and _shows_layers(bscan, proposed, layer_count):
                rows[..., index] = _visible_boundaries(bscan, layer_count)

    lesions = {}
    if segments.lesions:
        checked = _on_bscans(saved == values[CHECKED_LESIONS])
        gradings = {
            name: LesionGrading(mask, changed | checked)
            for name, (mask, changed) in _changed_lesions(drawn, proposals, segments).items()
        }
        lesions = _with_unions(gradings, in_editor)
    return Annotation(dict(zip(segments.boundaries, rows, strict=True)), lesions)


def _on_bscans(mask: np.ndarray) -> np.ndarray:
    return np.asarray(mask.any(axis=(0, 1)))


def _changed_lesions(
    drawn: np.ndarray, proposals: Sequence[np.ndarray], segments: Segments
) -> dict[str, LesionGrading]:
    """Each class's mask, and the B-scans on which it has any and differs from every proposal's."""
    # Where one model's lesion lies over another's, nobody has removed the lower one.
    proposed = np.zeros_like(drawn, dtype=bool)
    for proposal in proposals:
        proposed |= drawn == proposal
    proposed &= drawn > len(segments.layers)
    lesions = {}
    for name in segments.lesions:
        mask = drawn == (value := segments.values[name])
        changed, telling = _on_bscans(mask), mask | ~proposed
        for proposal in proposals:
            changed &= _on_bscans((mask != (proposal == value)) & telling)
        lesions[name] = LesionGrading(mask, changed)
    return lesions


def _with_unions(
    lesions: Mapping[str, LesionGrading], in_editor: Collection[str]
) -> dict[str, LesionGrading]:
    """The classes in the editor. Where a union is drawn itself, its parts are not told apart."""
    kept = {name: lesions[name] for name in lesions if name in in_editor}
    for union, all_parts in LESION_UNIONS.items():
        parts = [name for name in all_parts if name in kept]
        if not (family := [kept[name] for name in (union, *parts) if name in kept]):
            continue
        graded = np.any([grading.graded for grading in family], axis=0)
        untold = _on_bscans(kept.pop(union).mask) if union in kept else np.False_
        kept |= {name: LesionGrading(kept[name].mask, graded & ~untold) for name in parts}
        is_whole = len(parts) == len(lesions.keys() & all_parts) if parts else True
        if union in lesions and is_whole:
            kept[union] = LesionGrading(np.any([one.mask for one in family], axis=0), graded)
    return {name: LesionGrading(mask & graded, graded) for name, (mask, graded) in kept.items()}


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
    lesions = {**newer.lesions}
    for name, old in earlier.lesions.items():
        stays = old.graded.copy()
        for other, new in newer.lesions.items():
            if overlap(name, other):
                stays &= ~new.graded
        mask, graded = old.mask & stays, stays
        if name in lesions:
            mask, graded = mask | lesions[name].mask, graded | lesions[name].graded
        lesions[name] = LesionGrading(mask, graded)
    return Annotation(boundaries, lesions)


def _shows_layers(bscan: np.ndarray, proposals: Sequence[np.ndarray], layer_count: int) -> bool:
    """A layer that nobody drew would count as one without thickness, unless a model agrees."""
    shown, *proposed = (
        np.bincount(labels.ravel(), minlength=layer_count + 1)[1 : layer_count + 1] > 0
        for labels in (bscan, *proposals)
    )
    return bool(shown.all() or any(own.any() and (shown >= own).all() for own in proposed))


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

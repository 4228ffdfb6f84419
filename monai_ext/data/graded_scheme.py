"""Narrowing a label scheme to what a training run can teach, as a model cannot assess the rest."""

import logging
from collections.abc import Mapping, Sequence

from monai_ext.data.cases import Case
from monai_ext.data.prepared import Teacher
from monai_ext.schemes import COARSE_LABELS, LAYERS, LESION_UNIONS, LabelScheme

logger = logging.getLogger(__name__)


def graded_scheme(
    boundaries: Sequence[str],
    lesions: Mapping[str, Sequence[str]],
    *,
    cases: Sequence[Case],
    teacher: Teacher | None = None,
) -> LabelScheme:
    """The boundaries and classes that some case grades, or that the teacher knows.

    Classes that are graded only together, as IRF and SRF are by ``fluid``, become that one class.
    If no boundary is graded, or only other classes are, all stay, to be refused by their names.
    """
    whole, known = LabelScheme(boundaries, lesions), teacher.scheme if teacher else LabelScheme()
    drawn = {name for case in cases for name in case.graded_boundaries} | {*known.boundaries}
    kept = [name for name in boundaries if name in drawn] or list(boundaries)

    graded = [case.graded_parts - {LAYERS} for case in cases] + [set(known.lesions)]
    labels = set().union(*graded)
    for label in labels & (COARSE_LABELS.keys() - LESION_UNIONS.keys()):
        labels |= set(COARSE_LABELS[label])
    classes: dict[str, Sequence[str]] = {}
    for name, region in lesions.items():
        union = next((u for u, parts in LESION_UNIONS.items() if name in parts and u in labels), "")
        if name in labels or any(set(LESION_UNIONS.get(name, [name])) <= own for own in graded):
            classes[name] = region
        elif union and labels.isdisjoint(LESION_UNIONS[union]):
            classes[union] = [edge for part in whole.classes_in(union) for edge in lesions[part]]
        elif union:
            classes[name] = region
    if labels and not classes:
        classes = dict(lesions)

    if dropped := [name for name in (*boundaries, *lesions) if name not in (*kept, *classes)]:
        logger.warning("Nothing grades %s, so the model leaves them out", ", ".join(dropped))
    return LabelScheme(kept, {n: _region(edges, boundaries, kept) for n, edges in classes.items()})


def _region(edges: Sequence[str], boundaries: Sequence[str], kept: Sequence[str]) -> list[str]:
    """The nearest kept boundaries that hold all of `edges` between them."""
    if not edges:
        return []
    top, bottom = (pick(map(boundaries.index, edges)) for pick in (min, max))
    above = [name for name in kept if boundaries.index(name) <= top] or kept[:1]
    below = [name for name in kept if boundaries.index(name) >= bottom] or kept[-1:]
    return [above[-1], below[0]]

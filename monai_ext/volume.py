"""Records for a scan, its grading and its segmentation. See `geometry` for the axes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from monai_ext.examination import Examination
from monai_ext.geometry import Geometry
from monai_ext.margins import ImagedRows, imaged_rows_of
from monai_ext.schemes import LESION_UNIONS, LabelScheme


class Fundus(NamedTuple):
    """The device's picture of the fundus, and where the B-scans lie on it.

    Attributes:
        pixels: ``(h, w)`` uint8, superior at the top.
        lines: ``(D, 2, 2)`` the (x, y) of each B-scan's start and end, in pixels from the corner.
    """

    pixels: np.ndarray
    lines: np.ndarray


@dataclass(frozen=True)
class Scan:
    """An OCT volume, or a single B-scan with ``D = 1``.

    Attributes:
        image: ``(H, W, D)`` uint8 on the logarithmic scale that devices display. It is fastest as
            a transposed view of a contiguous ``(D, H, W)`` array, as are the label maps below.
        device_rows: The device's own boundaries by name, ``(W, D)`` rows, NaN where it has none.
        examination: Whose eye it is and when, for comparing visits. It is never written anywhere.
    """

    image: np.ndarray
    geometry: Geometry = field(default_factory=Geometry)
    device_rows: Mapping[str, np.ndarray] = field(default_factory=dict)
    fundus: Fundus | None = None
    examination: Examination = field(default_factory=Examination)

    @cached_property
    def imaged(self) -> ImagedRows:
        """The rows between the blank margins, each ``(W, D)``. They are searched for once."""
        return imaged_rows_of(self.image)

    def with_geometry(self, geometry: Geometry) -> Scan:
        """The same pixels, placed anew. Unlike `dataclasses.replace`, this keeps `imaged`."""
        placed = replace(self, geometry=geometry)
        if "imaged" in vars(self):
            vars(placed)["imaged"] = self.imaged
        return placed


class LesionGrading(NamedTuple):
    """One lesion class as a grader marked it.

    Attributes:
        mask: ``(H, W, D)`` bool.
        graded: ``(D,)`` bool. Elsewhere the class is unknown, not absent.
    """

    mask: np.ndarray
    graded: np.ndarray


def unite(parts: Iterable[LesionGrading]) -> LesionGrading:
    """The union of lesion classes, which is known only where every part was graded."""
    masks, graded = zip(*parts, strict=True)
    return LesionGrading(reduce(np.logical_or, masks), reduce(np.logical_and, graded))


@dataclass(frozen=True)
class Annotation:
    """One grader's labels for a scan. A boundary or class that is missing is ungraded.

    Attributes:
        boundaries: ``(W, D)`` float32 rows by boundary name, NaN where ungraded.
        lesions: By class, or by one of `schemes.COARSE_LABELS`.
        incomplete: ``(H, W, D)`` bool masks of classes that were graded only in part: what they
            mark is lesion, but there may be more. They serve training, never scoring.
        diagnosis: As the data set words it, if it gives one.
    """

    boundaries: Mapping[str, np.ndarray] = field(default_factory=dict)
    lesions: Mapping[str, LesionGrading] = field(default_factory=dict)
    incomplete: Mapping[str, np.ndarray] = field(default_factory=dict)
    diagnosis: str | None = None

    def grading_of(self, lesion: str) -> LesionGrading | None:
        """The grading of a class, by its own name or as the union of finer classes."""
        for names in ([lesion], LESION_UNIONS.get(lesion)):
            if names and all(name in self.lesions for name in names):
                return unite(self.lesions[name] for name in names)
        return None


@dataclass(frozen=True)
class Segmentation:
    """Layers and lesions on the scan's own grid.

    Attributes:
        lesions: ``(H, W, D)`` uint8, with the values of `scheme.lesion_labels`.
        rows: ``(S, W, D)`` float32, finite and ordered. ``None`` from a lesion-only model.
        uncertainty_rows: ``(S, W, D)`` float32, the standard deviation of the model's distribution
            for each boundary, in rows. ``None`` where no model gave the boundaries.
    """

    scheme: LabelScheme
    lesions: np.ndarray
    rows: np.ndarray | None = None
    uncertainty_rows: np.ndarray | None = None

"""Cases on the working grid, kept on disk so that training never holds a cohort in memory."""

import gc
import hashlib
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache, partial
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from tqdm import tqdm

from monai_ext import __version__
from monai_ext.data.boundary_limits import boundary_limits
from monai_ext.data.cases import Case
from monai_ext.errors import FileInUseError, InputError, writing_to
from monai_ext.geometry import rescale_coordinates
from monai_ext.io.atomic import move, staging
from monai_ext.schemes import COARSE_LABELS, LESION_UNIONS, LabelScheme
from monai_ext.transforms.working_grid import ToWorkingGrid, resize_bscans
from monai_ext.volume import Annotation, LesionGrading

# Changes when the arrays do, so that older caches are passed by.
CACHE_FORMAT = 2
# The RPE's outer surface lies this far above BM wherever it is attached.
BRUCH_UM = 4.0


class Supervision(IntEnum):
    """The most that a person graded on a B-scan."""

    NOTHING = 0
    LESIONS = 1
    LAYERS = 2


@lru_cache(maxsize=128)  # Each holds a file open.
def _mapped(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r"))


@dataclass(frozen=True)
class PreparedCase:
    """One case's arrays, each mapped from disk when asked for."""

    folder: Path
    weight: float

    @property
    def image(self) -> np.ndarray:
        """``(D, h, w)`` uint8."""
        return _mapped(self.folder / "image.npy")

    @property
    def rows(self) -> np.ndarray:
        """``(D, S, w)`` float32 boundaries, NaN where ungraded."""
        return _mapped(self.folder / "rows.npy")

    @property
    def lesions(self) -> np.ndarray:
        """``(D, K, h, w)`` uint8: each class's share of the pixel, from 0 to 255.

        A coarse label gives the same share to each class that the pixel may be.
        """
        return _mapped(self.folder / "lesions.npy")

    @property
    def lesions_graded(self) -> np.ndarray:
        """``(D, K)`` bool. Where it is false, `lesions` is empty or incomplete."""
        return _mapped(self.folder / "lesions_graded.npy").copy()

    @property
    def limits(self) -> np.ndarray:
        """``(D, 2, S, w)`` float32; see `boundary_limits`."""
        return _mapped(self.folder / "limits.npy")

    @property
    def supervision(self) -> np.ndarray:
        """``(D,)``, each B-scan's `Supervision`."""
        return np.load(self.folder / "supervision.npy")

    def arrays(self, bscans: Sequence[int]) -> dict[str, np.ndarray]:
        """Copies of all of the above for some B-scans, by name."""
        names = ("image", "rows", "limits", "lesions", "lesions_graded", "supervision")
        return {name: getattr(self, name)[list(bscans)] for name in names}


class Teacher(Protocol):
    """Completes a prepared case's labels. Its `repr` tells it from any other teacher.

    Attributes:
        scheme: What it knows.
    """

    scheme: LabelScheme

    def teach(self, case: PreparedCase, scheme: LabelScheme) -> Mapping[str, np.ndarray]:
        """All of the case's arrays by name, for a model of `scheme`."""


def prepare_cases(
    cases: Sequence[Case],
    *,
    scheme: LabelScheme,
    spacing_um: Sequence[float],
    cache_dir: str | Path,
    teacher: Teacher | None = None,
) -> list[PreparedCase]:
    """Resample cases and match their labels to `scheme` by name, reusing unchanged ones.

    Raises:
        InputError: If there are no cases, or a boundary or class is graded in none of them. A
            boundary without supervision drifts and drags those above it along.
    """
    if not cases:
        raise InputError("there are no training cases; check the data list")
    prepared = []
    for case in tqdm(cases, desc="Preparing", unit="case", disable=None, leave=False):
        key = (__version__, CACHE_FORMAT, cases_hash([case]), scheme, list(spacing_um))
        folder = _cached(cache_dir, key, partial(_resample, case, scheme, spacing_um))
        if teacher:
            lesson = partial(teacher.teach, PreparedCase(folder, case.weight), scheme)
            folder = _cached(cache_dir, (key, teacher), lesson)
        prepared.append(PreparedCase(folder, case.weight))
    graded = np.any(
        [
            np.append(np.isfinite(c.rows).any(axis=(0, 2)), c.lesions_graded.any(axis=0))
            for c in prepared
        ],
        axis=0,
    )
    if ungraded := np.array([*scheme.boundaries, *scheme.lesions])[~graded].tolist():
        raise InputError(
            f"no training case grades {', '.join(ungraded)}; add labels or change the label scheme"
        )
    return prepared


def remove_cache(cache_dir: Path) -> None:
    """Delete the prepared copies of the scans. Windows allows that only once none is mapped."""
    _mapped.cache_clear()
    gc.collect()
    shutil.rmtree(cache_dir, ignore_errors=True)


def cases_hash(cases: Sequence[Case]) -> str:
    """A digest of the cases' descriptions and of their files' sizes and times."""
    paths = [path for case in cases for file in case.files for path in (file, *file.glob("*"))]
    if missing := next((path for path in paths if not path.exists()), None):
        raise InputError(f"{missing}: no such file or folder")
    stamps = sorted((path.stat().st_size, path.stat().st_mtime_ns) for path in paths)
    return hashlib.sha256(repr((list(cases), stamps)).encode()).hexdigest()


def _resample(
    case: Case, scheme: LabelScheme, spacing_um: Sequence[float]
) -> dict[str, np.ndarray]:
    scan, annotation = case.load()
    image = ToWorkingGrid(spacing_um).resample(scan)
    depth, height, width = image.shape
    source_height, source_width, _ = scan.image.shape

    rows = np.full((depth, len(scheme.boundaries), width), np.nan, dtype=np.float32)
    columns = rescale_coordinates(np.arange(width), source_width / width)
    for index, name in enumerate(scheme.boundaries):
        if name in annotation.boundaries:
            lines = rescale_coordinates(annotation.boundaries[name].T, height / source_height)
            rows[:, index] = [np.interp(columns, np.arange(source_width), line) for line in lines]

    lesions = np.zeros((depth, len(scheme.lesions), height, width), dtype=np.uint8)
    lesions_graded = np.zeros(lesions.shape[:2], dtype=bool)
    marks: list[dict[str, np.ndarray]] = [{} for _ in range(depth)]
    for label, (mask, graded), complete in _labels(annotation, scheme):
        classes = scheme.planes_in(label)
        lesions_graded[:, classes] |= graded[:, None] & complete
        for bscan in np.flatnonzero(graded & mask.any(axis=(0, 1))):
            full = torch.from_numpy(mask[..., bscan] * np.uint8(255))
            share = resize_bscans(full[None, None], (height, width))[0, 0].numpy()
            marks[bscan][label] = share > 127
            # Finer labels come later and overrule, keeping the larger share.
            share = np.maximum(share, lesions[bscan, classes].max(axis=0) * (share > 0))
            lesions[bscan] *= ~marks[bscan][label]
            lesions[bscan, classes] = np.where(share > 0, share, lesions[bscan, classes])

    limits = np.full((depth, 2, *rows.shape[1:]), np.nan, dtype=np.float32)
    for bscan in np.flatnonzero([bool(marked and scheme.boundaries) for marked in marks]):
        limits[bscan] = boundary_limits(marks[bscan], scheme, spacing_um[0])
    _attach_rpe(rows, lesions, lesions_graded, scheme, spacing_um[0])
    supervision = np.where([bool(marked) for marked in marks], Supervision.LESIONS, 0)
    supervision[lesions_graded.any(axis=1)] = Supervision.LESIONS
    supervision[np.isfinite(rows).any(axis=(1, 2))] = Supervision.LAYERS
    return {
        "image": image,
        "rows": rows,
        "limits": limits,
        "lesions": lesions,
        "lesions_graded": lesions_graded,
        "supervision": supervision,
    }


def _labels(annotation: Annotation, scheme: LabelScheme) -> list[tuple[str, LesionGrading, bool]]:
    """Each label that concerns the scheme, coarsest first, and whether it marks all there is."""
    # Only a model with layers can tell the classes of an elevation apart.
    names = [*scheme.lesions, *(COARSE_LABELS if scheme.boundaries else LESION_UNIONS)]
    labels = []
    for name in sorted(set(names), key=lambda name: (-len(scheme.classes_in(name)), name)):
        find = annotation.grading_of if name in scheme.lesions else annotation.lesions.get
        if grading := find(name):
            labels.append((name, grading, True))
        elif (mask := annotation.incomplete.get(name)) is not None:
            labels.append((name, LesionGrading(mask, np.ones(mask.shape[2], dtype=bool)), False))
    return [label for label in labels if scheme.classes_in(label[0])]


def _attach_rpe(
    rows: np.ndarray, lesions: np.ndarray, graded: np.ndarray, scheme: LabelScheme, axial_um: float
) -> None:
    """Put an ungraded OB-RPE on the graded BM, where no drusen or PED are known to lie between."""
    classes = scheme.planes_in("RPE elevation")
    if classes and {"OB-RPE", "BM"} <= set(scheme.boundaries):
        outer, membrane = (rows[:, scheme.boundaries.index(name)] for name in ("OB-RPE", "BM"))
        marked = lesions[:, classes].any(axis=(1, 2))
        attached = graded[:, classes].all(axis=1, keepdims=True) & ~marked
        np.copyto(outer, membrane - BRUCH_UM / axial_um, where=attached & np.isnan(outer))


def _cached(
    cache_dir: str | Path, key: object, make: Callable[[], Mapping[str, np.ndarray]]
) -> Path:
    """The folder of the arrays that `make` gives, which are made only once for each key."""
    folder = Path(cache_dir, hashlib.sha256(repr(key).encode()).hexdigest()[:24])
    if folder.is_dir():
        return folder
    arrays = make()
    with writing_to(folder.parent), staging(folder) as unfinished:
        for name, array in arrays.items():
            np.save(unfinished / f"{name}.npy", array)
        try:
            move(unfinished, folder)
        except OSError, FileInUseError:
            if not folder.is_dir():  # Else another rank stored it first.
                raise
    return folder

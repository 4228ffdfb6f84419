"""Cases on the working grid, kept on disk so that training never holds a cohort in memory."""

import hashlib
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from monai_ext import __version__
from monai_ext.data.cases import Case
from monai_ext.errors import InputError, writing_to
from monai_ext.geometry import rescale_coordinates
from monai_ext.schemes import LabelScheme
from monai_ext.transforms.working_grid import ToWorkingGrid, resize_bscans
from monai_ext.volume import LesionGrading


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
        """``(D, K, h, w)`` uint8: each class's share of the pixel, from 0 to 255."""
        return _mapped(self.folder / "lesions.npy")

    @property
    def lesions_graded(self) -> np.ndarray:
        """``(D, K)`` bool. Where it is false, `lesions` is empty or incomplete."""
        return _mapped(self.folder / "lesions_graded.npy").copy()


def prepare_cases(
    cases: Sequence[Case],
    *,
    scheme: LabelScheme,
    spacing_um: Sequence[float],
    cache_dir: str | Path,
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
        key = repr((__version__, cases_hash([case]), scheme, list(spacing_um)))
        folder = Path(cache_dir, hashlib.sha256(key.encode()).hexdigest()[:24])
        if not folder.is_dir():
            _store(_resample(case, scheme, ToWorkingGrid(spacing_um)), folder)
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


def cases_hash(cases: Sequence[Case]) -> str:
    """A digest of the cases' descriptions and of their files' sizes and times."""
    paths = [path for case in cases for file in case.files for path in (file, *file.glob("*"))]
    if missing := next((path for path in paths if not path.exists()), None):
        raise InputError(f"{missing}: no such file or folder")
    stamps = sorted((path.stat().st_size, path.stat().st_mtime_ns) for path in paths)
    return hashlib.sha256(repr((list(cases), stamps)).encode()).hexdigest()


def _resample(case: Case, scheme: LabelScheme, to_grid: ToWorkingGrid) -> dict[str, np.ndarray]:
    scan, annotation = case.load()
    image = to_grid.resample(scan)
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
    for index, name in enumerate(scheme.lesions):
        if grading := annotation.grading_of(name):
            lesions_graded[:, index] = grading.graded
        elif name in annotation.incomplete:
            grading = LesionGrading(annotation.incomplete[name], np.ones(depth, dtype=bool))
        else:
            continue
        for bscan in np.flatnonzero(grading.graded):
            mask = torch.from_numpy(grading.mask[..., bscan] * np.uint8(255))
            lesions[bscan, index] = resize_bscans(mask[None, None], (height, width))[0, 0]
    return {"image": image, "rows": rows, "lesions": lesions, "lesions_graded": lesions_graded}


def _store(arrays: dict[str, np.ndarray], folder: Path) -> None:
    with writing_to(folder.parent), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        partial = Path(scratch, "case")
        partial.mkdir()
        for name, array in arrays.items():
            np.save(partial / f"{name}.npy", array)
        with suppress(OSError):  # Another rank stored it first.
            partial.rename(folder)

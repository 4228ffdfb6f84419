"""A result's boundaries and lesions as they are kept: the model's, with what people drew in."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from monai_ext.cohort import folder as files
from monai_ext.errors import InputError
from monai_ext.layer_maps import boundaries_from_layer_map, confine_lesion_map, layer_map
from monai_ext.measurements.quality import Drawing, Quality, screen
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Scan, Segmentation

# A boundary that comes back within this many rows was rounded on its way, and not moved.
UNMOVED_ROWS = 0.01
RUN_SEARCH_VOXELS = 2**20  # As many as fit in the processor's cache.


@dataclass(frozen=True)
class Labels:
    """Nothing is cleared from these, so what a correction makes measurable comes back.

    Attributes:
        drawing: ``(W, D)`` masks of the columns in which people have worked.
    """

    segmentation: Segmentation
    drawing: Drawing

    @classmethod
    def of_model(cls, segmentation: Segmentation) -> Labels:
        """Labels that nobody has touched."""
        nowhere = np.zeros(segmentation.lesions.shape[1:], dtype=bool)
        return cls(segmentation, Drawing(*[nowhere] * len(Drawing._fields)))

    @property
    def corrected_files(self) -> list[str]:
        """The label maps that show a person's work."""
        drawing = self.drawing
        drawn = {
            files.LAYERS: drawing.boundaries | drawing.ungradable,
            files.LESIONS: drawing.lesions,
        }
        return [name for name, columns in drawn.items() if np.any(columns)]

    def screened(self, scan: Scan, *, rejected: bool = False) -> tuple[Segmentation, Quality]:
        """What is shown and measured. The model's lesions stay within redrawn boundaries."""
        segmentation, drawing = self.segmentation, self.drawing
        if segmentation.rows is not None and np.any(moved := drawing.boundaries & ~drawing.lesions):
            lesions = confine_lesion_map(
                segmentation.lesions, segmentation.rows, segmentation.scheme
            )
            segmentation = _with_lesions(segmentation, lesions, np.asarray(moved))
        if rejected:
            drawing = drawing._replace(ungradable=np.ones_like(drawing.ungradable))
        return screen(scan, segmentation, drawing)

    def with_rows(self, rows: np.ndarray) -> Labels:
        """Take a person's boundaries ``(S, W, D)``. Columns that they moved lose their doubt."""
        old, uncertainty = self.segmentation.rows, self.segmentation.uncertainty_rows
        if old is None:
            raise InputError("this result has no boundaries to move")
        _check_rows(rows, old.shape)
        moved = (abs(rows - old) > UNMOVED_ROWS).any(axis=0)
        if not moved.any():
            return self
        segmentation = replace(
            self.segmentation,
            rows=np.where(moved, rows, old).astype(np.float32),
            uncertainty_rows=None if uncertainty is None else uncertainty * ~moved,
        )
        return Labels(
            segmentation, self.drawing._replace(boundaries=self.drawing.boundaries | moved)
        )

    def with_lesions(self, lesions: np.ndarray, *, shown: np.ndarray) -> Labels:
        """Take the columns in which a person's map ``(H, W, D)`` differs from that `shown` them."""
        check_labels(lesions, shown.shape, len(self.segmentation.scheme.lesions))
        painted = (lesions != shown).any(axis=0)
        if not painted.any():
            return self
        drawing = self.drawing._replace(lesions=self.drawing.lesions | painted)
        return Labels(_with_lesions(self.segmentation, lesions, painted), drawing)

    def with_ungradable(self, columns: np.ndarray) -> Labels:
        """Set all the columns ``(W, D)`` that are not to be measured."""
        if columns.shape != (shape := self.segmentation.lesions.shape[1:]):
            raise InputError(f"ungradable columns must have the shape {shape}, not {columns.shape}")
        if np.array_equal(columns, self.drawing.ungradable):
            return self
        return replace(self, drawing=self.drawing._replace(ungradable=columns.astype(bool)))

    def with_layer_map(self, layers: np.ndarray) -> Labels:
        """Match a painted map ``(H, W, D)``, in which an erased column is ungradable.

        A boundary that the painting did not move keeps its fractional row.
        """
        rows = self.segmentation.rows
        if rows is None:
            return self
        check_labels(layers, self.segmentation.lesions.shape, len(rows) - 1)
        whole = layer_map(rows, len(layers))
        edited = (layers != whole).any(axis=0)
        drawn = boundaries_from_layer_map(layers, len(rows), columns=edited)
        moved = ~np.isnan(drawn) & (np.ceil(drawn) != np.ceil(rows))
        erased = ~layers.any(axis=0) & (edited | self.drawing.ungradable)
        return self.with_rows(np.sort(np.where(moved, drawn, rows), axis=0)).with_ungradable(erased)

    def layer_map(self) -> np.ndarray | None:
        """The inverse of `with_layer_map`."""
        if (rows := self.segmentation.rows) is None:
            return None
        gradable_rows = np.where(self.drawing.ungradable, 0, rows)
        return layer_map(gradable_rows, len(self.segmentation.lesions))

    def save(self, path: Path) -> None:
        """Store these in one file, the lesions as runs of equal voxels."""
        lesions = self.segmentation.lesions
        voxels = lesions.transpose(2, 0, 1).ravel()
        parts = range(0, voxels.size, RUN_SEARCH_VOXELS)
        starts = np.concatenate([[0], *(_changes_from(voxels, start) for start in parts)])
        arrays = {
            "shape": np.array(lesions.shape),
            "run_labels": voxels[starts],
            "run_lengths": np.diff(starts, append=voxels.size).astype(np.uint32),
            "rows": self.segmentation.rows,
            "uncertainty_rows": self.segmentation.uncertainty_rows,
            **{f"{name}_columns": mask for name, mask in self.drawing._asdict().items()},
        }
        present = {name: array for name, array in arrays.items() if array is not None}
        np.savez(path, allow_pickle=False, **present)

    @classmethod
    def load(cls, path: Path, scheme: LabelScheme) -> Labels:
        """The inverse of `save`."""
        with arrays_in(path) as stored:
            height, width, depth = stored["shape"]
            voxels = np.repeat(stored["run_labels"], stored["run_lengths"])
            lesions = voxels.reshape(depth, height, width).transpose(1, 2, 0)
            rows, uncertainty = stored.get("rows"), stored.get("uncertainty_rows")
            drawing = Drawing(*(stored[f"{name}_columns"] for name in Drawing._fields))
        return cls(Segmentation(scheme, lesions, rows, uncertainty), drawing)


def read_rows(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """The boundaries ``(S, W, D)`` in a ``boundaries.npz``."""
    with arrays_in(path) as stored:
        rows = stored["rows"].swapaxes(1, 2).astype(np.float32)
    with naming_file(path):
        _check_rows(rows, shape)
    return rows


@contextmanager
def naming_file(path: Path) -> Iterator[None]:
    """Start an `InputError` with the file or folder that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


@contextmanager
def arrays_in(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    """Open an ``.npz`` file, and name it if it or an array in it cannot be read."""
    try:
        with np.load(path) as stored:
            yield stored
    except (OSError, EOFError, ValueError, LookupError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path}: is missing or damaged; restore it, or move the result's folder away and "
            "segment the scan again"
        ) from error


def _changes_from(voxels: np.ndarray, start: int) -> np.ndarray:
    """Where a new run begins, among the `RUN_SEARCH_VOXELS` after `start`."""
    part = voxels[start : start + RUN_SEARCH_VOXELS + 1]
    return np.flatnonzero(part[1:] != part[:-1]) + start + 1


def _with_lesions(old: Segmentation, lesions: np.ndarray, columns: np.ndarray) -> Segmentation:
    """Take `lesions` in `columns`, keeping each B-scan one block of memory."""
    merged = old.lesions.transpose(2, 0, 1).copy().transpose(1, 2, 0)
    merged[:, columns] = lesions[:, columns]
    return replace(old, lesions=merged)


def _check_rows(rows: np.ndarray, shape: tuple[int, ...]) -> None:
    if not (rows.shape == shape and np.isfinite(rows).all() and (rows[1:] >= rows[:-1]).all()):
        raise InputError("the boundaries' rows must be finite, ordered and of their original shape")


def check_labels(labels: np.ndarray, shape: tuple[int, ...], highest: int) -> None:
    """Refuse a label map of another shape, or with an unknown label."""
    if labels.shape != shape:
        raise InputError(
            f"has {labels.shape} rows, A-scans and B-scans where the scan has {shape}; "
            "save it on the scan's grid"
        )
    for label in (labels.min(), labels.max()):
        if not 0 <= label <= highest:
            raise InputError(f"holds label {label}; use only the labels 0 to {highest}")

"""The labels in a result folder of version 0.1.0, which kept only the files that users see."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from monai_ext.cohort import folder as files
from monai_ext.cohort.labels import Labels, arrays_in, check_labels, naming_file, read_rows
from monai_ext.cohort.provenance import Provenance
from monai_ext.io.label_maps import read_label_map
from monai_ext.io.readers.spectralis_e2e import register_labels, registrations
from monai_ext.io.source import ScanSource
from monai_ext.measurements.quality import Drawing
from monai_ext.volume import Scan, Segmentation

# A lesion that ends this many rows high was cut off. One that ends by itself tapers.
CUT_EDGE_ROWS = 16


def read_first_labels(
    folder: Path, provenance: Provenance, source: ScanSource, scan: Scan, edited: Collection[str]
) -> Labels:
    """The labels as they are now, with those of the `edited` files that were never measured."""
    scheme = provenance.recipe.scheme
    lesions = read_label_map(folder / files.LESIONS, scan.geometry)
    with naming_file(folder / files.LESIONS):
        check_labels(lesions, scan.image.shape, len(scheme.lesions))
    # Nothing tells a person's lesions from the model's in a map that they saved, so all count.
    painted = files.LESIONS in (*edited, *provenance.corrected_files)
    labels = Labels.of_model(Segmentation(scheme, lesions))
    if painted:
        labels = replace(labels, drawing=labels.drawing._replace(lesions=lesions.max(axis=0) > 0))
    if scheme.boundaries:
        labels = _with_boundaries(labels, folder / files.BOUNDARIES, painted=painted)
    if files.LAYERS in edited:
        layers = read_label_map(folder / files.LAYERS, scan.geometry)
        with naming_file(folder / files.LAYERS):
            labels = labels.with_layer_map(layers)
    return _registered(labels, source) if source.format == "e2e" else labels


def _with_boundaries(labels: Labels, path: Path, *, painted: bool) -> Labels:
    segmentation, drawing = labels.segmentation, labels.drawing
    rows = read_rows(path, (len(segmentation.scheme.boundaries), *segmentation.lesions.shape[1:]))
    with arrays_in(path) as stored:
        valid, uncertainty = stored.get("valid"), stored.get("uncertainty_rows")
    if uncertainty is not None:
        uncertainty = uncertainty.swapaxes(1, 2)
        redrawn, erased = ~uncertainty.any(axis=0), rows[0] == rows[-1]
        drawing = drawing._replace(boundaries=redrawn & ~erased, ungradable=redrawn & erased)
    if valid is not None and valid.any() and not painted:
        drawing = drawing._replace(cleared=~valid.T | _cut_out(segmentation.lesions, drawing))
    return Labels(replace(segmentation, rows=rows, uncertainty_rows=uncertainty), drawing)


def _cut_out(lesions: np.ndarray, drawing: Drawing) -> np.ndarray:
    """The redrawn stretches at which a lesion is cut off: 0.1.0 had excluded and cleared them."""
    heights, along_bscan = np.count_nonzero(lesions, axis=0), np.ones((3, 1), dtype=bool)
    empty = drawing.boundaries & (heights == 0)
    edges = ndimage.binary_dilation(heights >= CUT_EDGE_ROWS, along_bscan) & empty
    return ndimage.binary_propagation(edges, along_bscan, mask=empty)


def _registered(labels: Labels, source: ScanSource) -> Labels:
    """0.1.0 segmented the pixels of an E2E file as they are stored. They are now registered."""
    old, moves = labels.segmentation, registrations(source)

    def moved_rows(rows: np.ndarray) -> np.ndarray:
        pairs = zip(moves, rows.T, strict=True)
        return np.array([move.move_rows(line, outside=None) for move, line in pairs]).T

    def moved_values(values: np.ndarray) -> np.ndarray:
        """Values ``(W, D)`` move sideways with their columns, and not up or down."""
        return moved_rows(values.astype(float)) - moved_rows(np.zeros(values.shape))

    rows, uncertainty = (
        None if stack is None else np.array([*map(move, stack)], dtype=np.float32)
        for stack, move in ((old.rows, moved_rows), (old.uncertainty_rows, moved_values))
    )
    segmentation = Segmentation(old.scheme, register_labels(source, old.lesions), rows, uncertainty)
    masks = (moved_values(np.asarray(mask)) > 0.5 for mask in labels.drawing)
    return Labels(segmentation, Drawing(*masks))

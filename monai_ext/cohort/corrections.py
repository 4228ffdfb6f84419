"""Reading a result back, with whatever a person has corrected, and measuring it again."""

import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_ext.cohort import folder as files
from monai_ext.cohort.provenance import Provenance, ScanFacts, file_sha256, source_sha256
from monai_ext.cohort.writing import write_result
from monai_ext.errors import InputError
from monai_ext.flags.results import CORRECTED, LESIONS_EXCLUDED
from monai_ext.io.discovery import find_scans
from monai_ext.io.label_maps import read_label_map
from monai_ext.io.source import ScanSource
from monai_ext.layer_maps import boundaries_from_layer_map
from monai_ext.measurements.change import Visit
from monai_ext.measurements.summary import measure
from monai_ext.topology import layer_map
from monai_ext.volume import Scan, Segmentation


class StoredResult(NamedTuple):
    """A result folder as it is now. `provenance` includes corrections not yet measured."""

    source: ScanSource
    visit: Visit
    provenance: Provenance


def apply_layer_edits(segmentation: Segmentation, layers: np.ndarray) -> Segmentation:
    """Move boundaries to match an edited layer map ``(H, W, D)``.

    What the edit did not move keeps its fractional row. Edited columns lose their uncertainty,
    since a person has seen them, and erased ones their thickness, so that they are not measured.
    """
    rows, uncertainty = segmentation.rows, segmentation.uncertainty_rows
    if rows is None:
        return segmentation
    edited = (layers != layer_map(rows, len(layers))).any(axis=0)
    drawn = boundaries_from_layer_map(layers, len(rows), columns=edited)
    drawn = np.where(np.isnan(drawn), rows[-1], drawn)
    moved = edited & (np.ceil(drawn) != np.ceil(rows))
    return replace(
        segmentation,
        rows=np.sort(np.where(moved, drawn, rows), axis=0),
        uncertainty_rows=None if uncertainty is None else uncertainty * ~moved.any(axis=0),
    )


def read_result(
    folder: Path, *, facts: ScanFacts | None = None, scans: Sequence[ScanSource] = ()
) -> StoredResult:
    """Read a result folder and its scan, and measure the label maps as they are now.

    Args:
        facts: To state in place of, or beside, what was stated before.
        scans: Where to look for the scan if it has moved.
    """
    provenance = Provenance.read(folder)
    source = _find_source(folder, provenance, scans)
    edited = files.edited_files(folder, files.changed_files(folder, provenance))
    provenance = replace(
        provenance,
        source=str(source.path.resolve()),
        corrected_files=sorted({*provenance.corrected_files, *edited}),
        corrected_facts=provenance.corrected_facts.updated(facts or ScanFacts()),
    )
    scan = provenance.facts.read(source)
    scheme = provenance.recipe.scheme
    lesions = _read_labels(folder / files.LESIONS, scan, len(scheme.lesions))
    segmentation = Segmentation(scheme, lesions)
    if scheme.boundaries:
        segmentation = _with_boundaries(segmentation, folder / files.BOUNDARIES)
        if files.LAYERS in provenance.corrected_files:
            layers = _read_labels(folder / files.LAYERS, scan, len(scheme.layer_labels))
            segmentation = apply_layer_edits(segmentation, layers)
    try:
        measurements = measure(scan, segmentation, fovea=provenance.facts.fovea)
    except InputError as error:
        raise InputError(f"{folder}: {error}") from error
    if corrected := ", ".join(provenance.corrected_files):
        measurements = measurements.flagged(CORRECTED(files=corrected))
    if measurements.quality.usable and lesions.max(axis=0)[~measurements.quality.valid].any():
        measurements = measurements.flagged(LESIONS_EXCLUDED)
    return StoredResult(source, Visit(folder.name, scan, segmentation, measurements), provenance)


def measure_again(
    folder: Path, *, facts: ScanFacts, scans: Sequence[ScanSource] = (), report: bool = True
) -> None:
    """Rewrite all that derives from a result's label maps. Corrected maps are never written."""
    source, visit, provenance = read_result(folder, facts=facts, scans=scans)
    dicom_seg = files.DICOM_SEG in provenance.files
    kept = {files.LESIONS, *provenance.corrected_files}
    if visit.segmentation.rows is not None:
        kept.add(files.BOUNDARIES)  # Its uncertainty cannot be recomputed, so it is never absent.
    hashes = {name: file_sha256(folder / name) for name in sorted(kept)}
    provenance = replace(provenance, files=hashes)
    write_result(folder, source, visit, provenance, report=report, dicom_seg=dicom_seg)


def _find_source(folder: Path, provenance: Provenance, scans: Sequence[ScanSource]) -> ScanSource:
    path = Path(provenance.source)
    candidates = [scan for scan in scans if scan.path.name == path.name]
    if not candidates and path.exists():
        candidates = find_scans([path])
    for source in candidates:
        same_series = source.series == provenance.series
        if same_series and source_sha256(source) == provenance.recipe.input_sha256:
            return source
    raise InputError(
        f"{folder}: its scan {path} has moved or changed; say where the original is with --scans"
    )


def _read_labels(path: Path, scan: Scan, highest: int) -> np.ndarray:
    labels = read_label_map(path, scan.geometry)
    if labels.shape != scan.image.shape:
        raise InputError(
            f"{path}: has {labels.shape} rows, A-scans and B-scans where the scan has "
            f"{scan.image.shape}; save it on the scan's grid"
        )
    if (label := labels.max()) > highest:
        raise InputError(f"{path}: holds label {label}; use only the labels 0 to {highest}")
    return labels


def _with_boundaries(segmentation: Segmentation, path: Path) -> Segmentation:
    try:
        with np.load(path) as stored:
            rows, uncertainty = (
                stored[key].swapaxes(1, 2).astype(np.float32) if key in stored else None
                for key in ("rows", "uncertainty_rows")
            )
    except (OSError, EOFError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: is missing or damaged; segment the scan again") from error
    shape = (len(segmentation.scheme.boundaries), *segmentation.lesions.shape[1:])
    if rows is None or not (
        rows.shape == shape and np.isfinite(rows).all() and (rows[1:] >= rows[:-1]).all()
    ):
        raise InputError(f"{path}: its rows must be finite, ordered and of their original shape")
    return replace(segmentation, rows=rows, uncertainty_rows=uncertainty)

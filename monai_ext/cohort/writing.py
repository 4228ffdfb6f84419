"""The files of one scan's result."""

import json
from pathlib import Path

import numpy as np

from monai_ext import __version__
from monai_ext.cohort import folder as files
from monai_ext.cohort.provenance import FORMAT_VERSION, Provenance
from monai_ext.io.atomic import staging, write_at_once
from monai_ext.io.label_maps import write_label_map
from monai_ext.io.source import ScanSource
from monai_ext.measurements.change import Visit
from monai_ext.topology import layer_map


def write_result(
    folder: Path,
    source: ScanSource,
    visit: Visit,
    provenance: Provenance,
    *,
    report: bool,
    dicom_seg: bool,
) -> None:
    """Write a result all at once. Label maps that `provenance.files` lists stay as they are."""
    name, scan, segmentation, measurements = visit
    with staging(folder) as staged:
        if files.LESIONS not in provenance.files:
            write_label_map(staged / files.LESIONS, segmentation.lesions, scan.geometry)
        if segmentation.rows is not None:
            _write_arrays(staged, visit, segmentation.rows)
            if files.LAYERS not in provenance.files:
                layers = layer_map(segmentation.rows, scan.image.shape[0])
                write_label_map(staged / files.LAYERS, layers, scan.geometry)
        if dicom_seg:
            from monai_ext.io.dicom_seg import write_dicom_segmentation

            write_dicom_segmentation(staged / files.DICOM_SEG, source, segmentation)
        if report:
            from monai_ext.report.page import render_report

            write_at_once(
                staged / files.REPORT, render_report(name, scan, segmentation, measurements)
            )
        content = {
            "scan": name,
            "weights_sha256": provenance.recipe.weights_sha256,
            "corrected_files": list(provenance.corrected_files),
            **measurements.to_json(name),
        }
        write_json(staged / files.MEASUREMENTS, content)
        files.publish(staged, folder, provenance)


def write_json(path: Path, content: dict[str, object]) -> None:
    """Write strict JSON, headed by the versions of its format and of this package."""
    content = {"format_version": FORMAT_VERSION, "retinaseg_version": __version__, **content}
    write_at_once(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def _write_arrays(staged: Path, visit: Visit, rows: np.ndarray) -> None:
    """Store boundaries and maps with B-scans before A-scans."""
    segmentation, quality = visit.segmentation, visit.measurements.quality
    arrays = {"rows": rows, "valid": quality.valid, "doubtful": quality.doubtful}
    if segmentation.uncertainty_rows is not None:
        arrays["uncertainty_rows"] = segmentation.uncertainty_rows
    _save(staged / files.BOUNDARIES, list(segmentation.scheme.boundaries), arrays)
    if maps_um := visit.measurements.thickness_maps_um:
        stacked_um = np.stack(list(maps_um.values()))
        _save(staged / files.THICKNESS, list(maps_um), {"thickness_um": stacked_um})


def _save(path: Path, names: list[str], arrays: dict[str, np.ndarray]) -> None:
    stored = {key: np.ascontiguousarray(array.swapaxes(-1, -2)) for key, array in arrays.items()}
    np.savez(path, allow_pickle=False, format_version=FORMAT_VERSION, names=names, **stored)

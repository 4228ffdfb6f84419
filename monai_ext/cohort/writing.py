"""The files of one scan's result."""

import json
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_ext import __version__
from monai_ext.cohort import folder as files
from monai_ext.cohort.provenance import file_sha256
from monai_ext.cohort.result import Result
from monai_ext.errors import InputError
from monai_ext.flags.results import NO_DICOM_SEG
from monai_ext.io.atomic import staging
from monai_ext.io.label_maps import read_label_map, write_label_map
from monai_ext.measurements.change import Visit
from monai_ext.report.thumbnail import draw_thumbnail

FORMAT_VERSION = 1


def write_result(result: Result, *, report: bool, dicom_seg: bool) -> Result:
    """Write a result all at once, and return it as it is now stored.

    Raises:
        StaleVersionError: If its folder has changed since it was read.
    """
    folder = result.folder
    provenance = replace(
        result.provenance,
        measured_by=__version__,
        files={name: file_sha256(folder / name) for name in _maps_to_keep(result)},
        corrected_files=result.labels.corrected_files,
    )
    with staging(folder) as staged, ThreadPoolExecutor(1) as thread:
        labels_written = thread.submit(_write_labels, staged, result, provenance.files)
        visit = result.visit
        if dicom_seg and result.source.format != "dicom":
            visit = visit._replace(measurements=visit.measurements.flagged(NO_DICOM_SEG))
            dicom_seg = False
        if files.LESIONS not in provenance.files:
            write_label_map(staged / files.LESIONS, visit.segmentation.lesions, visit.scan.geometry)
        _write_arrays(staged, visit)
        np.savez(staged / files.MAPS, allow_pickle=False, **visit.measurements.maps.to_arrays())
        draw_thumbnail(visit).save(staged / files.THUMBNAIL)
        if report:
            from monai_ext.report.page import render_report

            _write_text(staged / files.REPORT, render_report(*visit))
        content = {
            "scan": visit.name,
            "weights_sha256": provenance.recipe.weights_sha256,
            "review": provenance.latest.review,
            "corrected_files": provenance.corrected_files,
            **visit.measurements.to_json(visit.name),
        }
        _write_text(staged / files.MEASUREMENTS, as_json(content))
        if dicom_seg:
            _write_dicom(staged, result, content)
        labels_written.result()
        provenance = files.publish(staged, folder, provenance, result.revision)
    stored = replace(result, provenance=provenance, revision=provenance.revision(), unwritten={})
    vars(stored)["visit"] = result.visit  # It need not be measured again.
    return stored


def as_json(content: dict[str, object]) -> str:
    """Strict JSON, headed by the versions of its format and of this package."""
    content = {"format_version": FORMAT_VERSION, "retinaseg_version": __version__, **content}
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def _maps_to_keep(result: Result) -> list[str]:
    """The label maps that a person may have saved and that still show the result."""
    folder, provenance, labels = result.folder, result.provenance, result.labels
    still_shows = {
        files.LAYERS: lambda saved: labels.with_layer_map(saved) is labels,
        files.LESIONS: lambda saved: np.array_equal(saved, result.visit.segmentation.lesions),
    }
    theirs = {*provenance.corrected_files, *files.edited_files(folder, provenance)}
    kept = []
    for name in sorted(theirs & {*still_shows}):
        with suppress(InputError):
            if still_shows[name](read_label_map(folder / name, result.scan.geometry)):
                kept.append(name)
    return kept


def _write_labels(staged: Path, result: Result, kept: Collection[str]) -> None:
    """The files that need no measurement: new versions, and the layer map unless it is `kept`."""
    (staged / files.VERSIONS).mkdir()
    for number, labels in result.unwritten.items():
        labels.save(files.labels_file(staged, number))
    if files.LAYERS not in kept and (layers := result.labels.layer_map()) is not None:
        write_label_map(staged / files.LAYERS, layers, result.scan.geometry)


def _write_dicom(staged: Path, result: Result, content: dict[str, object]) -> None:
    from monai_ext.io.dicom_report import write_dicom_report
    from monai_ext.io.dicom_seg import write_dicom_segmentation

    source, shown, geometry = result.source, result.visit.segmentation, result.scan.geometry
    written = write_dicom_segmentation(staged / files.DICOM_SEG, source, shown, geometry)
    write_dicom_report(staged / files.DICOM_REPORT, source, written, content)


def _write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="backslashreplace")


def _write_arrays(staged: Path, visit: Visit) -> None:
    """Store boundaries and maps with B-scans before A-scans."""
    segmentation, quality = visit.segmentation, visit.measurements.quality
    if segmentation.rows is None:
        return
    arrays = {"rows": segmentation.rows, "valid": quality.valid, "doubtful": quality.doubtful}
    if segmentation.uncertainty_rows is not None:
        arrays["uncertainty_rows"] = segmentation.uncertainty_rows
    _save(staged / files.BOUNDARIES, list(segmentation.scheme.boundaries), arrays)
    if maps_um := visit.measurements.thickness_maps_um:
        stacked_um = np.stack(list(maps_um.values()))
        _save(staged / files.THICKNESS, list(maps_um), {"thickness_um": stacked_um})


def _save(path: Path, names: list[str], arrays: dict[str, np.ndarray]) -> None:
    stored = {key: np.ascontiguousarray(array.swapaxes(-1, -2)) for key, array in arrays.items()}
    np.savez(path, allow_pickle=False, format_version=FORMAT_VERSION, names=names, **stored)

"""What follows segmentation, for each size."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

from benchmarks.speed.inputs import LARGEST, Inputs
from benchmarks.speed.timing import COMMAND, process, seconds, table
from monai_ext import compare, remeasure
from monai_ext.cohort.result import read_result
from monai_ext.data.cases import BoundaryFile, FileCase, MaskFile
from monai_ext.inference.bundles import build, load_trained
from monai_ext.io.dicom_report import write_dicom_report
from monai_ext.io.dicom_seg import write_dicom_segmentation
from monai_ext.io.discovery import find_scans
from monai_ext.measurements.change import Visit, measure_change
from monai_ext.measurements.summary import measure
from monai_ext.report.page import render_report
from tests.io.oct_files import write_dicom


def time_tasks(inputs: Inputs, size: str) -> dict[str, object]:
    folder, out = inputs.result(size), inputs.new_folder
    visits, visit = [folder, shutil.copytree(folder, out() / "later")], read_result(folder).visit
    maps = visit.measurements.maps
    cells: dict[str, object] = {
        "Judging and measuring": seconds(measure, visit.scan, visit.segmentation),
        "Drawing the report": seconds(render_report, *visit),
        "One row of `changes.csv`": seconds(measure_change, maps, maps, same_eye=True),
        "Python, `remeasure`": seconds(remeasure, folder),
        "`retinaseg measure`": process(COMMAND, "measure", folder),
        "Python, `compare` of two visits": seconds(compare, visits, out()),
        "`retinaseg compare`": process(COMMAND, "compare", *visits, "-o", out()),
    }
    if size != LARGEST:
        masks = {"fluid": [MaskFile(inputs.fluid_mask(size))]}
        case = FileCase(patient="one", scan=inputs.scan(size), lesions=masks)
        layered = replace(case, boundaries=BoundaryFile(folder / "boundaries.npz"))
        cells["DICOM Segmentation and report"] = export_seconds(visit, folder, out())
        cells["Evaluating `sd_retinanet`"] = evaluation_seconds("sd_retinanet", layered)
        cells["Evaluating `fluid_3d`"] = evaluation_seconds("fluid_3d", case)
    return cells


def export_seconds(visit: Visit, result: Path, folder: Path) -> float:
    (source,) = find_scans([write_dicom(folder / "scan.dcm", visit.scan.image)])
    content = json.loads((result / "measurements.json").read_bytes())

    def export() -> None:
        labels, geometry = visit.segmentation, visit.scan.geometry
        written = write_dicom_segmentation(folder / "segments.dcm", source, labels, geometry)
        write_dicom_report(folder / "report.dcm", source, written, content)

    return seconds(export)


def evaluation_seconds(bundle: str, case: FileCase) -> float:
    return seconds(build(load_trained(bundle, val_cases=[case]), "validate#evaluator").run)


def run(inputs: Inputs) -> None:
    table("Task", {size: time_tasks(inputs, size) for size in inputs.sizes})

"""What follows segmentation, for each size, in a warm Python process."""

import shutil
from dataclasses import replace

import numpy as np

from benchmarks.speed.inputs import SIZES, Inputs, eye
from benchmarks.speed.timing import COMMAND, header, process, row, seconds
from monai_ext import compare, load_result, remeasure, segment
from monai_ext.data.cases import BoundaryFile, FileCase, MaskFile
from monai_ext.inference.bundles import build, load_trained
from monai_ext.io.label_maps import write_label_map
from monai_ext.measurements.summary import measure
from monai_ext.report.page import render_report


def time_tasks(inputs: Inputs, size: str) -> dict[str, object]:
    (outcome,) = segment(inputs.scan(size), inputs.new_folder(), report=False)
    folder, visit = outcome.folder, load_result(outcome.folder)
    visits = [folder, shutil.copytree(folder, inputs.new_folder() / "later")]
    simulated, repeats = eye(size)
    fluid = np.repeat(simulated.annotation.grading_of("fluid").mask, repeats, axis=2)
    write_label_map(mask := inputs.new_folder() / "fluid.nii.gz", fluid, visit.scan.geometry)
    case = FileCase(patient="one", scan=inputs.scan(size), lesions={"fluid": [MaskFile(mask)]})
    layered = replace(case, boundaries=BoundaryFile(folder / "boundaries.npz"))
    return {
        "Measurement": seconds(measure, visit.scan, visit.segmentation),
        "Report": seconds(render_report, *visit),
        "`remeasure`, files to files": seconds(remeasure, folder),
        "`compare` of two visits": seconds(compare, visits, inputs.new_folder()),
        "`retinaseg compare`, whole process": process(
            COMMAND, "compare", *visits, "-o", inputs.new_folder()
        ),
        "Evaluating `sd_retinanet`": evaluation_seconds("sd_retinanet", layered),
        "Evaluating `fluid_3d`": evaluation_seconds("fluid_3d", case),
    }


def evaluation_seconds(bundle: str, case: FileCase) -> float:
    return seconds(build(load_trained(bundle, val_cases=[case]), "validate#evaluator").run)


def run(inputs: Inputs) -> None:
    segment(inputs.scan("B-scan"), inputs.new_folder())
    columns = [time_tasks(inputs, size) for size in SIZES]
    header("Task", *SIZES)
    for task in columns[0]:
        row(task, (column[task] for column in columns))
    print()
    for bundle in ("sd_retinanet", "fluid_3d"):
        print(f"Exporting {bundle}:", process(COMMAND, "export", bundle, "-o", inputs.new_folder()))

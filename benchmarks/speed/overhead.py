"""What a cohort costs apart from segmentation: reading, judging, measuring and writing."""

import copy
import shutil
import time

import numpy as np
import psutil

from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import header, row
from monai_ext.cohort.runner import CohortRunner
from monai_ext.inference.bundles import load_segmenter
from monai_ext.io.discovery import find_scans
from monai_ext.io.reading import read_scan
from monai_ext.volume import Scan, Segmentation

VOLUMES = 24


class KnownAnswer:
    """Returns the model's segmentation of one scan again and again, noting the memory in use."""

    weights_hash = settings_hash = "none"

    def __init__(self, scan: Scan) -> None:
        self.answer = load_segmenter("sd_retinanet")(scan)
        self.scheme = self.answer.scheme
        self.resident_mb: list[float] = []

    def __call__(self, scan: Scan) -> Segmentation:
        self.resident_mb.append(psutil.Process().memory_info().rss / 1e6)
        return copy.deepcopy(self.answer)


def run(inputs: Inputs) -> None:
    scan, folder = [*inputs.given, inputs.scan("Spectralis")][0], inputs.new_folder()
    for index in range(VOLUMES):
        shutil.copyfile(scan, folder / f"{index}_{scan.name}")
    model, sources = KnownAnswer(read_scan(scan)), find_scans([folder])
    places = {"sources": sources, "output_dir": inputs.new_folder()}
    header("Apart from segmentation", "CPU time a volume")
    for task in ("From files to files", "Running again, with nothing to do"):
        start = time.process_time()
        CohortRunner(segmenter=model, report=False, **places).run()
        row(task, [(time.process_time() - start) / VOLUMES])
    peaks = ", ".join(f"{part.max():.0f}" for part in np.array_split(model.resident_mb, 4))
    print(f"\nThe most memory in each quarter of the {VOLUMES} volumes: {peaks} MB.")

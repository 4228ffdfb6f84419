"""CPU time and memory of a cohort apart from the network and the report.

    python benchmarks/cohort_overhead.py [--volumes 100]

One simulated 496×768×61 eye is linked many times as uncompressed NIfTI, and a stand-in for the
model returns copies of its labels.
"""

import argparse
import copy
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import nibabel
import numpy as np

from monai_ext.cohort.runner import CohortRunner
from monai_ext.geometry import Spacing
from monai_ext.io.discovery import find_scans
from monai_ext.io.label_maps import label_grid
from monai_ext.simulator.eye import simulate_eye
from monai_ext.volume import Scan, Segmentation


class KnownAnswer:
    """Returns one segmentation, noting the resident memory (on Linux) at each call."""

    weights_hash = settings_hash = "none"

    def __init__(self, segmentation: Segmentation) -> None:
        self.scheme = segmentation.scheme
        self.answer = replace(segmentation, uncertainty_rows=np.ones_like(segmentation.rows))
        self.resident_mb: list[float] = []

    def __call__(self, scan: Scan) -> Segmentation:
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        self.resident_mb.append(pages * resource.getpagesize() / 1e6)
        return copy.deepcopy(self.answer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--volumes", type=int, default=100)
    count = parser.parse_args().volumes
    eye = simulate_eye(shape=(496, 768, 61), spacing=Spacing(3.87, 11.33, 123), lesions=["IRF"])
    truth = eye.segmentation()
    scheme = replace(truth.scheme, lesions={"IRF": truth.scheme.lesions["IRF"]})
    model = KnownAnswer(replace(truth, scheme=scheme))
    grid = label_grid(eye.scan.geometry)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.nii") for index in range(count)]
        nibabel.Nifti1Image(eye.scan.image.transpose(grid.axes), grid.affine).to_filename(paths[0])
        for path in paths[1:]:
            path.hardlink_to(paths[0])
        runner = CohortRunner(
            segmenter=model, sources=find_scans(paths), output_dir=Path(folder, "out"), report=False
        )
        start = time.process_time()
        runner.run()
        print(f"CPU time per volume: {(time.process_time() - start) / count:.2f} s")
    peaks = ", ".join(f"{part.max():.0f}" for part in np.array_split(model.resident_mb, 4))
    print(f"Highest resident memory in each quarter of the run: {peaks} MB")


if __name__ == "__main__":
    main()

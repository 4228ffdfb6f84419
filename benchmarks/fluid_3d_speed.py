"""Time the 3D bundle beside the paper's network, and measure its memory on the paper's volume.

    python benchmarks/fluid_3d_speed.py [SCAN]

Without a scan it simulates a 496×768×61 volume. Run it on an idle machine.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from monai.inferers import sliding_window_inference

from monai_ext.api import segment
from monai_ext.data.phantom import simulate_eye
from monai_ext.geometry import Geometry, Spacing
from monai_ext.inference.bundles import build, find_bundle, load_bundle, load_segmenter
from monai_ext.io.label_maps import write_label_map
from monai_ext.io.reading import read_scan

# A child's own peak: getrusage would also count the parent's memory at the fork.
SEGMENT_AND_PRINT_PEAK_KB = """
import sys
from monai_ext.cli import main
status = main(sys.argv[1:])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
sys.exit(status)
"""


def timed(name: str, action: Callable[[], object], repeats: int = 1) -> float:
    """Print the median wall and CPU time of an action, and return the former."""
    times = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        action()
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    wall, cpu = np.median(times, axis=0)
    print(f"{name:48}{wall:7.2f} s ({cpu:.2f} s of CPU)", flush=True)
    return wall


@torch.inference_mode()
def compare_inference_steps(path: Path) -> None:
    """Both start from the same working-grid volume. Speed does not depend on the weights."""
    segmenter = load_segmenter("fluid_3d", device="cpu")
    image = segmenter.preprocessing({"scan": read_scan(path)})["image"]
    network = segmenter.network.eval()
    ours = timed("inference step", lambda: segmenter.inferer(image, network), repeats=3)

    config = load_bundle("fluid_3d", "train.json")
    config.update(config.load_config_file(find_bundle("fluid_3d") / "configs" / "paper.json"))
    paper_network, window = build(config, "network_def").eval(), config["inferer#window"]
    volume = image.permute(1, 2, 0)[None, None] / 255
    baseline = timed(
        "the paper's network, float32 sliding windows",
        lambda: sliding_window_inference(volume, window, 1, paper_network, overlap=0.5),
    )
    print(f"{'ratio':48}{baseline / ours:7.1f}")


def measure_large_volume(folder: Path) -> None:
    """512 B-scans of 1044 rows and 512 A-scans: 32 simulated ones, each repeated."""
    few = simulate_eye(shape=(1044, 512, 32), spacing=Spacing(3.8, 11.7, 187.2), seed=7).scan
    path = folder / "large.nii"
    write_label_map(path, few.image.repeat(16, axis=2), Geometry(Spacing(3.8, 11.7, 11.7)))
    options = ["segment", path, "-o", folder / "large", "--bundle", "fluid_3d"]
    command = [sys.executable, "-c", SEGMENT_AND_PRINT_PEAK_KB, *options]
    start = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    seconds, peak_gb = time.perf_counter() - start, int(output.split()[-1]) * 1024 / 1e9
    print(f"{'512×1044×512, whole process with its report':48}{seconds:7.2f} s, {peak_gb:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", nargs="?", type=Path, help="a file of 496×768×61 voxels")
    path = parser.parse_args().scan
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if path is None:
            path = folder / "simulated.nii.gz"
            eye = simulate_eye(shape=(496, 768, 61), spacing=Spacing(3.87, 11.33, 123.0), seed=7)
            write_label_map(path, eye.scan.image, eye.scan.geometry)

        def files_to_files(*, report: bool) -> None:
            segment([path], tempfile.mkdtemp(dir=folder), bundle="fluid_3d", report=report)

        files_to_files(report=True)
        timed("one volume after start-up", lambda: files_to_files(report=False), repeats=3)
        timed("the same with its report", lambda: files_to_files(report=True), repeats=3)
        compare_inference_steps(path)
        measure_large_volume(folder)


if __name__ == "__main__":
    main()

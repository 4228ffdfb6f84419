"""Time one more volume in a cohort, files in to files out, beside nnU-Net's 2D predictor.

    python benchmarks/sd_retinanet_speed.py [SCAN...]

Without scans it simulates 496×768×61 volumes. Run it on an idle machine.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

BASELINE_BSCANS = 3
EXTRA_VOLUMES = 9
COMMAND = [str(Path(sys.executable).with_name("retinaseg"))]


def timed(*arguments: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def simulate(path: Path) -> None:
    from monai_ext.data.phantom import simulate_eye
    from monai_ext.geometry import Spacing
    from monai_ext.io.label_maps import write_label_map

    scan = simulate_eye(shape=(496, 768, 61), spacing=Spacing(3.87, 11.33, 123.0), seed=7).scan
    write_label_map(path, scan.image, scan.geometry)


def nnunet_seconds_per_bscan(*, mirroring: bool) -> float:
    """The network that nnU-Net plans for these scans, in float32 as its CPU predictor runs it.

    Its reading, resampling and writing are left out, which favours it.
    """
    import torch
    from monai.networks.nets import DynUNet

    network = DynUNet(
        spatial_dims=2,
        in_channels=1,
        out_channels=9,
        kernel_size=[3] * 8,
        strides=[1] + [2] * 7,
        upsample_kernel_size=[2] * 7,
        filters=[32, 64, 128, 256, 512, 512, 512, 512],
    ).eval()
    patch = torch.rand(1, 1, 512, 768)
    mirrors = [[], [2], [3], [2, 3]] if mirroring else [[]]
    with torch.inference_mode():
        network(patch)
        start = time.perf_counter()
        for _ in range(BASELINE_BSCANS):
            sum(network(patch.flip(axes)).flip(axes) for axes in mirrors)
    return (time.perf_counter() - start) / BASELINE_BSCANS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", nargs="*", type=Path, help="files of 496×768×61 voxels")
    scans = parser.parse_args().scans
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if not scans:
            scans = [folder / "simulated.nii.gz"]
            simulate(scans[0])
        cohort = [
            shutil.copyfile(scan, folder / f"{index}_{scan.name}")
            for index, scan in enumerate(islice(cycle(scans), 1 + EXTRA_VOLUMES))
        ]
        timed("segment", cohort[0], "-o", folder / "warm_up", "--no-report")
        one = timed("segment", cohort[0], "-o", folder / "one", "--no-report")
        many = timed("segment", *cohort, "-o", folder / "many", "--no-report")
        peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        reported = timed("segment", cohort[0], "-o", folder / "reported")
    per_volume = (many - one) / EXTRA_VOLUMES
    print(f"one more volume in a cohort        {per_volume:7.2f} s, peak {peak_gb:.2f} GB")
    print(f"one volume, whole process          {one:7.2f} s, with its report {reported:.2f} s")
    print(f"--help                             {timed('--help'):7.2f} s")
    for name, mirroring in (("default", True), ("without mirroring", False)):
        baseline = 61 * nnunet_seconds_per_bscan(mirroring=mirroring)
        print(
            f"nnU-Net's network, {name:18}{baseline:5.0f} s, {baseline / per_volume:.0f} times ours"
        )


if __name__ == "__main__":
    main()

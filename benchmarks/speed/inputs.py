"""Simulated scans of the sizes that devices make."""

import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from monai_ext.geometry import Geometry, Spacing
from monai_ext.io.label_maps import write_label_map
from monai_ext.simulator.eye import SimulatedEye, simulate_eye

SIZES = {
    "B-scan": ((496, 768, 1), Spacing(3.87, 11.33, 123.0)),
    "Spectralis": ((496, 768, 61), Spacing(3.87, 11.33, 123.0)),
    "Cirrus": ((1024, 512, 128), Spacing(1.95, 11.72, 46.9)),
    "Largest": ((1044, 512, 512), Spacing(3.8, 11.7, 11.7)),
}
MOST_SIMULATED_BSCANS = 64


@cache
def eye(size: str) -> tuple[SimulatedEye, int]:
    """An eye with edema, and how often each of its B-scans is repeated to reach the size."""
    (height, width, depth), spacing = SIZES[size]
    repeats = -(-depth // MOST_SIMULATED_BSCANS)
    coarse = spacing._replace(bscan_um=spacing.bscan_um * repeats)
    return simulate_eye(shape=(height, width, depth // repeats), spacing=coarse, seed=7), repeats


def voxels(size: str) -> np.ndarray:
    simulated, repeats = eye(size)
    return simulated.scan.image.transpose(2, 0, 1).repeat(repeats, axis=0).transpose(1, 2, 0)


@dataclass(frozen=True)
class Inputs:
    """A scratch folder, and any real volumes that the user gave."""

    folder: Path
    given: list[Path]

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def scan(self, size: str) -> Path:
        """A ``.nii.gz`` file, alone in its folder."""
        if not (path := self.folder / size / "scan.nii.gz").exists():
            path.parent.mkdir()
            write_label_map(path, voxels(size), Geometry(SIZES[size][1]))
        return path

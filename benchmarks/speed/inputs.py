"""Simulated scans of the sizes that devices make."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from monai_ext import segment
from monai_ext.geometry import Spacing
from monai_ext.io.atomic import new_folder
from monai_ext.io.label_maps import write_label_map
from monai_ext.simulator.eye import simulate_eye

SIZES = {
    "B-scan": ((496, 768, 1), Spacing(3.87, 11.33, 123.0)),
    "Spectralis": ((496, 768, 61), Spacing(3.87, 11.33, 123.0)),
    "Cirrus": ((1024, 512, 128), Spacing(1.95, 11.72, 46.9)),
    "Largest": ((1044, 512, 512), Spacing(3.8, 11.7, 11.7)),
}
SEED = 7
# What would take long to time on this size is left out for it.
LARGEST = "Largest"


@dataclass(frozen=True)
class Inputs:
    """Where a run works, and on what.

    Attributes:
        folder: For whatever is timed, and removed afterwards.
        given: Any real volumes that the user gave.
        cache: For generated inputs, which a later run may use again.
        sizes: Those of `SIZES` to time.
    """

    folder: Path
    given: list[Path]
    cache: Path
    sizes: list[str]

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def cached(self, name: str, fill: Callable[[Path], object]) -> Path:
        """A folder of the cache, which is filled when it is first asked for."""
        if not any((path := self.cache / name).glob("[!.]*")):
            with new_folder(path) as staged:
                fill(staged)
        return path

    def scan(self, size: str) -> Path:
        """An eye with edema and wet AMD, as a ``.nii.gz`` file that is alone in its folder."""

        def simulate(folder: Path) -> None:
            shape, spacing = SIZES[size]
            scan, annotation = simulate_eye(shape=shape, spacing=spacing, seed=SEED)
            (folder / "scans").mkdir()
            write_label_map(folder / "scans" / "scan.nii.gz", scan.image, scan.geometry)
            fluid = annotation.grading_of("fluid").mask
            write_label_map(folder / "fluid.nii.gz", fluid, scan.geometry)

        return self.cached(size, simulate) / "scans" / "scan.nii.gz"

    def result(self, size: str) -> Path:
        """The default model's result folder for a scan. It is made once in each run."""
        (outcome,) = segment(self.scan(size), self.folder / size, eye="R")
        return outcome.folder

    def fluid_mask(self, size: str) -> Path:
        return self.scan(size).parents[1] / "fluid.nii.gz"

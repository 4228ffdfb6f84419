"""Reading each format at each size, from files in the page cache that the tests' writers make."""

import shutil
from pathlib import Path

import numpy as np

from benchmarks.speed.inputs import SIZES, Inputs, voxels
from benchmarks.speed.timing import header, row, seconds
from monai_ext.io.reading import read_scan
from tests.io.oct_files import WRITERS, write_folder


def write_cirrus(path: Path, image: np.ndarray) -> Path:
    image.transpose(2, 0, 1).ravel()[::-1].copy().tofile(path)
    return path


FORMATS = {**WRITERS, "PNG folder": write_folder, "a.img": write_cirrus}
# Making the largest scan in these formats would take many minutes.
SLOW_TO_WRITE = ("jpeg2000.dcm", "a.fda", "a.e2e", "PNG folder")


def reading_seconds(inputs: Inputs, name: str, size: str) -> float | str:
    if (name == "a.img" and size != "Cirrus") or (name in SLOW_TO_WRITE and size == "Largest"):
        return "–"
    folder = inputs.new_folder()
    path = FORMATS[name](folder / name, voxels(size))
    if size == "B-scan":
        read_scan(path)  # Imports the format's library.
    taken = seconds(read_scan, path)
    shutil.rmtree(folder)
    return taken


def run(inputs: Inputs) -> None:
    header("File", *SIZES)
    for name in FORMATS:
        row(f"`{name}`", (reading_seconds(inputs, name, size) for size in SIZES))

"""Reading each format, from files in the page cache that the tests' writers make."""

from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.speed.inputs import LARGEST, Inputs
from benchmarks.speed.timing import seconds, table
from monai_ext.io.reading import read_scan
from tests.io.oct_files import WRITERS, write_folder

FILES = {
    "NIfTI": "a.nii",
    "NIfTI, gzip": "a.nii.gz",
    "MetaImage": "a.mha",
    "MetaImage, compressed": "zipped.mha",
    "NRRD": "a.nrrd",
    "MATLAB, compressed": "a.mat",
    "TIFF": "a.tif",
    "TIFF, LZW": "lzw.tiff",
    "PNG folder": "pictures",
    "Spectralis `.vol`": "a.vol",
    "Spectralis E2E": "a.e2e",
    "Spectralis XML": "a.xml",
    "Topcon `.fda`": "a.fda",
    "DICOM": "a.dcm",
    "DICOM, JPEG 2000": "jpeg2000.dcm",
    "DICOM, lossless JPEG": "lossless.dcm",
    "DICOM, JPEG-LS": "jpegls.dcm",
}
# The other formats would take minutes to write at the largest size.
TIMED = {"Spectralis": list(FILES), LARGEST: ["NIfTI", "MetaImage", "TIFF", "DICOM"]}


def time_readers(inputs: Inputs, size: str) -> dict[str, float]:
    @cache
    def image() -> np.ndarray:
        return read_scan(inputs.scan(size)).image

    def file(name: str) -> Path:
        write = WRITERS.get(name, write_folder)
        return inputs.cached(f"{size} {name}", lambda new: write(new / name, image())) / name

    cells = {}
    for title in TIMED[size]:
        path = file(FILES[title])
        # The first reading imports the format's library.
        cells[title] = min(seconds(read_scan, path) for _ in range(1 if size == LARGEST else 2))
    return cells


def run(inputs: Inputs) -> None:
    table("Format", {size: time_readers(inputs, size) for size in TIMED if size in inputs.sizes})

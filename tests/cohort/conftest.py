import csv

import pytest

from monai_ext.cohort.runner import CohortRunner
from monai_ext.io.discovery import find_scans
from tests.cohort.fakes import FakeSegmenter, write_scan


class Cohort:
    """Three scans in ``scans``, to be run into ``out``."""

    def __init__(self, root):
        self.scans, self.out = root / "scans", root / "out"
        for mark, name in enumerate("abc"):
            write_scan(self.scans / f"{name}.nii.gz", mark)

    def run(self, *inputs, segmenter=None, **options):
        """Return the marks of the scans that were segmented."""
        segmenter = segmenter or FakeSegmenter()
        options = {"report": False, "output_dir": self.out, **options}
        CohortRunner(
            segmenter=segmenter, sources=find_scans(inputs or [self.scans]), **options
        ).run()
        return segmenter.marks

    def table(self):
        with (self.out / "measurements.csv").open(newline="", encoding="utf-8") as file:
            return {row["scan"]: row for row in csv.DictReader(file)}

    def files(self):
        return {path: path.read_bytes() for path in self.out.rglob("*") if path.is_file()}


@pytest.fixture
def cohort(tmp_path):
    return Cohort(tmp_path)

import csv

import pytest

from monai_ext.cohort.manifest import list_scans
from monai_ext.cohort.runner import CohortRunner
from tests.cohort.fakes import FakeSegmenter, write_scan


class Cohort:
    """Scans in ``scans``, to be run into ``out``."""

    def __init__(self, root, names=""):
        self.scans, self.out = root / "scans", root / "out"
        for mark, name in enumerate(names):
            write_scan(self.scans / f"{name}.nii.gz", mark)

    def run(self, *inputs, segmenter=None, manifest=None, **options):
        """Return the marks of the scans that were segmented."""
        segmenter = segmenter or FakeSegmenter()
        options = {"report": False, "output_dir": self.out, **options}
        runner = CohortRunner(
            segmenter=segmenter, sources=list_scans(inputs or [self.scans], manifest), **options
        )
        try:
            runner.run()
        finally:
            self.outcomes = runner.outcomes
        return segmenter.marks

    def table(self, name="measurements.csv", key="scan"):
        with (self.out / name).open(newline="", encoding="utf-8") as file:
            return {row[key]: row for row in csv.DictReader(file)}

    def files(self):
        return {path: path.read_bytes() for path in self.out.rglob("[!.]*") if path.is_file()}


@pytest.fixture
def cohort(tmp_path):
    """With the scans a, b and c."""
    return Cohort(tmp_path, "abc")


@pytest.fixture
def new_cohort(tmp_path_factory):
    """Makes cohorts without scans."""
    return lambda: Cohort(tmp_path_factory.mktemp("cohort"))

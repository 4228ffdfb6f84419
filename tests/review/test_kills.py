"""Segmenting and saving a review, cut short before each of their renames in turn."""

import shutil
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Lock
from unittest.mock import patch

from monai_ext.cohort.manifest import list_scans
from monai_ext.cohort.result import read_result
from monai_ext.cohort.runner import CohortRunner
from monai_ext.review.desk import Desk
from monai_ext.review.edits import Paint
from monai_ext.review.web import Save
from tests.cohort.fakes import FakeSegmenter, content_of, write_study


@contextmanager
def moments(out):
    """Copies of `out` as a kill just before a rename would leave it."""
    copies, replace, lock = [], Path.replace, Lock()

    def copy_and_replace(source, target):
        with lock:
            copies.append(shutil.copytree(out, out.with_name(f"moment{len(copies)}")))
            return replace(source, target)

    with patch.object(Path, "replace", copy_and_replace):
        yield copies


def put_back(moment, out):
    shutil.rmtree(out)
    moment.rename(out)


def test_a_killed_cohort_resumes_to_the_same_tables(tmp_path):
    manifest = write_study(tmp_path, [("a", 0, "P1,week 0,,R"), ("b", 1, "P1,week 4,,R")])
    out = tmp_path / "out"

    def run():
        sources = list_scans((), manifest)
        CohortRunner(segmenter=FakeSegmenter(), sources=sources, output_dir=out, report=False).run()
        return {path.name: path.read_text() for path in out.glob("*.csv")}

    with moments(out) as copies:
        whole = run()
    assert whole.keys() == {"measurements.csv", "changes.csv"} and len(copies) > 3
    for moment in copies:
        put_back(moment, out)
        assert run() == whole
        assert not [*out.glob("*.yours*"), *out.glob("*.partial")]


def test_a_killed_save_leaves_the_old_version_or_the_whole_new_one(out):
    def fluid_nl():
        """As the labels, their measurements and the table agree to give it."""
        Desk(out).close()
        volume = read_result(out / "a").visit.measurements.to_json("a")["lesion_volume_nl"]["IRF"]
        assert content_of(out / "a")["lesion_volume_nl"]["IRF"] == volume
        assert f",{volume}," in (out / "measurements.csv").read_text().splitlines()[1]
        assert not [*out.rglob("*.yours*")]
        return volume

    before = fluid_nl()
    erase = Paint(bscan=7, label=0, radius=(200, 200), points=[(60, 60)])
    with closing(Desk(out)) as desk:
        desk.await_tables()
        revision = desk.result("a").revision
        with moments(out) as copies:
            desk.save("a", revision, Save(revision=revision, edits=[erase]))
            desk.await_tables()
    after, found = fluid_nl(), []
    for moment in copies:
        put_back(moment, out)
        found.append(fluid_nl())
    assert after < before
    assert found == sorted(found, reverse=True) and set(found) == {before, after}

"""The archive holds simulated scans, and the output folder that release 0.1.0 wrote for them.

``p1/oct.nii`` was segmented as ``oct``, its two label maps were edited, and it was measured again
with a fovea. Then ``p2/oct.nii`` arrived, and the next run gave p1 the twin ``oct_p1``.
"""

import json
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from monai_ext import compare, load_result, remeasure
from monai_ext.errors import InputError
from monai_ext.review.desk import Desk
from tests.cohort.fakes import content_of, edit, small_eye
from tests.io.spectralis_files import e2e_series, write_e2e

KEPT_MAPS = ("layers.nii.gz", "lesions.nii.gz")


@pytest.fixture
def old(new_cohort):
    cohort = new_cohort()
    with tarfile.open(Path(__file__).with_name("study-0.1.0.tar.xz")) as archive:
        archive.extractall(cohort.out.parent, filter="data")
    return cohort


def assert_same_numbers(new, before):
    assert (new["eye"], new["fovea"]["ascan"]) == ("R", 60)
    assert new["corrected_files"] == before["corrected_files"] == list(KEPT_MAPS)
    for key in ("central_subfield_thickness_um", "lesion_volume_nl"):
        assert new[key] == pytest.approx(before[key], rel=0.02)


def test_they_open_unchanged_and_can_be_measured_and_compared(old):
    before, files = content_of(old.out / "oct"), old.files()
    visit = load_result(old.out / "oct", scans=old.scans)
    assert visit.measurements.lesions["drusen"].volume_nl > 0
    assert not visit.measurements.quality.valid[:10, 0].any()
    assert old.files() == files

    remeasure(old.out, scans=old.scans, report=False)
    assert_same_numbers(content_of(old.out / "oct"), before)
    assert old.table()["bad"]["status"] == "failed"
    assert compare([old.out / "plain", old.out / "oct"], old.out).is_file()


def test_a_new_model_loses_and_doubles_no_correction(old):
    before, files = content_of(old.out / "oct"), old.files()
    (old.scans / "bad.nii").unlink()
    assert sorted(old.run()) == [1, 2]
    assert old.run() == []
    table = old.table()
    assert list(table) == ["oct", "oct_p2", "plain"]
    assert [row["weights_sha256"] == "abc" for row in table.values()] == [False, True, True]
    assert all(float(row["fluid_volume_nl"]) > 0 for row in table.values())
    assert_same_numbers(content_of(old.out / "oct"), before)
    assert all(
        old.files()[old.out / "oct" / name] == files[old.out / "oct" / name] for name in KEPT_MAPS
    )


def test_an_edit_that_0_1_0_never_measured_is_kept(old):
    edit(old.out / "plain" / "lesions.nii.gz", lambda labels: labels.fill(0))
    with pytest.raises(InputError, match=r"bad\.nii"):
        old.run()
    row = old.table()["plain"]
    assert (float(row["fluid_volume_nl"]), row["review"]) == (0, "corrected")


def test_labels_of_an_e2e_file_follow_its_registration(old):
    """The fake model answers for the pixels as they are stored, which are what 0.1.0 segmented."""
    series = e2e_series(small_eye().scan.image, "R", registration=(5, 0, 3))
    old.run(write_e2e(old.scans / "e.e2e", series))
    path = old.out / "e" / "provenance.json"
    today, first = (json.loads((old.out / n / path.name).read_bytes()) for n in ("e", "plain"))
    first |= {key: today[key] for key in ("source", "series", "files")}
    first["recipe"] = {**today["recipe"], "facts": first["recipe"]["facts"]}
    path.write_text(json.dumps(first))
    opened, stored = load_result(path.parent).segmentation, small_eye().segmentation()
    np.testing.assert_allclose(opened.rows[:, :-5], stored.rows[:, 5:] - 3, atol=1e-3)
    np.testing.assert_array_equal(opened.lesions[:-3, 5:-10], stored.lesions[3:, 10:-5])


def test_opening_a_review_leaves_their_table_alone(old):
    table = (old.out / "measurements.csv").read_bytes()
    with closing(Desk(old.out)) as desk:
        assert desk.worklist()
    assert [path.read_bytes() for path in old.out.glob("*.csv")] == [table]

import nibabel
import numpy as np
import pytest

from monai_ext import remeasure
from monai_ext.cli import main
from monai_ext.cohort.corrections import restore_version, save_correction
from monai_ext.cohort.result import read_result
from monai_ext.data.curation import build_datalist, read_source
from monai_ext.errors import InputError
from monai_ext.simulator.eye import PHANTOM_SCHEME
from tests.cohort.conftest import Cohort
from tests.cohort.fakes import edit, small_eye, write_bscan, write_scan, write_study


@pytest.fixture
def cohort(tmp_path):
    cohort = Cohort(tmp_path, ["ann/march", "ann/april", "bob/may"])
    cohort.run()
    return cohort


def graded(folder):
    (entry,) = read_source(folder)
    labels = {"layers": entry.boundaries, **entry.lesions}
    return {name: label.bscans for name, label in labels.items() if label}


def test_only_what_was_checked_on_the_review_page_is_graded(cohort, tmp_path):
    result = read_result(cohort.out / "march")
    rows, ungradable = result.visit.segmentation.rows.copy(), np.zeros((120, 15), dtype=bool)
    rows[0, 30:90, 3:8] -= 3
    ungradable[:20, 7] = True
    save_correction(result, rows=rows, ungradable=ungradable, checked_bscans=[3, 7])
    save_correction(read_result(cohort.out / "april"), review="accepted")
    save_correction(read_result(cohort.out / "may"), review="rejected")
    assert graded(result.folder) == {"layers": [3, 7], **{n: [3] for n in PHANTOM_SCHEME.lesions}}
    assert graded(cohort.out / "april") == {}

    summary = build_datalist([cohort.out], tmp_path / "list.json", scheme=PHANTOM_SCHEME)
    assert {"  ILM: 2", "  IRF: 1"} <= set(summary.splitlines()) and "2 scans" in summary
    annotation = read_source(result.folder)[0].case().load()[1]
    np.testing.assert_array_equal(annotation.boundaries["ILM"][30:90, 3], rows[0, 30:90, 3])
    assert np.isnan(annotation.boundaries["ILM"][:20, 7]).all()


def test_an_edited_label_map_grades_what_changed_until_that_is_undone(cohort, tmp_path):
    folder = cohort.out / "may"
    assert main(["nifti", str(folder)]) == 0
    scan, labels = (nibabel.load(folder / name) for name in ("scan.nii.gz", "lesions.nii.gz"))
    np.testing.assert_array_equal(scan.affine, labels.affine)
    np.testing.assert_array_equal(scan.dataobj[1:], small_eye().scan.image.swapaxes(0, 1)[1:])

    def paint(labels):
        labels[10:14, 60:63, 4] = 1

    edit(folder / "lesions.nii.gz", paint)
    with pytest.raises(InputError, match="first run `retinaseg measure"):
        graded(folder)
    remeasure(folder, report=False)
    assert graded(folder) == {"IRF": [4], "SRF": [4]}
    assert "  IRF: 1" in build_datalist([cohort.out], tmp_path / "list.json", scheme=PHANTOM_SCHEME)
    remeasure(folder, eye="L", report=False)
    assert len(read_source(tmp_path / "list.json")) == 3
    restore_version(read_result(folder), 0, tool="measure")
    assert graded(folder) == {}
    with pytest.raises(InputError, match="make the list again"):
        read_source(tmp_path / "list.json")


def test_patients_come_from_the_manifest_or_else_from_the_folders(cohort, tmp_path):
    assert [entry.patient for entry in read_source(cohort.out)] == ["ann", "ann", "bob"]
    other = Cohort(tmp_path / "other")
    other.run(manifest=write_study(other.scans, [("a", 5, "P7,1,,R")]))
    assert [entry.patient for entry in read_source(other.out)] == ["P7"]


def test_a_stated_spacing_goes_into_the_list_and_a_lost_scan_is_named(tmp_path):
    cohort = Cohort(tmp_path)
    cohort.run(path := write_bscan(cohort.scans / "a.png"), spacing_um=(8, 50))
    assert read_source(cohort.out)[0].spacing_um == [8, 50]
    write_scan(path.with_name("b.nii.gz")).replace(path)
    with pytest.raises(InputError, match="its scan has moved"):
        read_source(cohort.out)

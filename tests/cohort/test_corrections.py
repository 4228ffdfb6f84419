import json

import nibabel
import numpy as np
import pytest

from monai_ext import load_result, remeasure
from monai_ext.errors import InputError
from tests.cohort.fakes import VOXEL_NL, FakeSegmenter, small_eye, write_scan


def edit(path, change):
    """Edit a label map indexed (A-scan, row, B-scan), saving it in another type as viewers do."""
    image = nibabel.load(path)
    labels = np.asarray(image.dataobj).astype(np.int16)
    change(labels)
    nibabel.save(nibabel.Nifti1Image(labels, image.affine), path)
    return path.read_bytes()


def content_of(folder):
    return json.loads((folder / "measurements.json").read_text())


def erase_irf(labels):
    labels[labels == 1] = 0


def test_measuring_untouched_results_changes_nothing(cohort):
    (cohort.scans / "d.nii.gz").write_bytes(b"junk")
    with pytest.raises(InputError):
        cohort.run(eye="R")
    before = cohort.files()
    remeasure(cohort.out, report=False)
    assert cohort.files() == before


def test_corrected_lesions_are_measured_and_never_overwritten(cohort):
    cohort.run()
    folder = cohort.out / "a"
    edited = edit(folder / "lesions.nii.gz", erase_irf)
    assert cohort.run() == []
    assert cohort.table()["a"]["flags"].startswith("corrections_not_measured")

    for _ in ("before measuring", "after"):
        with pytest.raises(InputError, match="holds corrections"):
            cohort.run(cohort.scans / "a.nii.gz", segmenter=FakeSegmenter("new"))
        remeasure(folder, report=False)
        assert (folder / "lesions.nii.gz").read_bytes() == edited
    assert cohort.run() == []
    table = cohort.table()
    assert float(table["a"]["IRF_volume_nl"]) == 0 < float(table["b"]["IRF_volume_nl"])
    assert table["a"]["flags"].split()[-1] == "corrected"
    assert content_of(folder)["corrected_files"] == ["lesions.nii.gz"]


def test_corrected_layers_move_only_the_boundary_that_was_redrawn(cohort):
    cohort.run()
    folder, rows = cohort.out / "a", small_eye().segmentation().rows
    before_um = content_of(folder)["central_subfield_thickness_um"]

    def raise_ilm(labels):
        depth = np.arange(128)[:, None] - np.ceil(rows[0])[:, None]
        labels[30:90][((depth >= -3) & (depth < 0))[30:90]] = 1
        labels[:10, :, 0] = 0

    edited = edit(folder / "layers.nii.gz", raise_ilm)
    for _ in range(2):
        remeasure(folder, report=False)
        after_um = content_of(folder)["central_subfield_thickness_um"]
        assert after_um - before_um == pytest.approx(3 * 8, abs=1.5)
        with np.load(folder / "boundaries.npz") as stored:
            new, valid = stored["rows"].transpose(0, 2, 1), stored["valid"]
            assert not stored["uncertainty_rows"][..., 30:90].any()
        np.testing.assert_array_equal(new[:, 90:], rows[:, 90:])
        np.testing.assert_array_equal(new[-1], rows[-1])
        assert np.argwhere(~valid).tolist() == [[0, ascan] for ascan in range(10)]
    assert (folder / "layers.nii.gz").read_bytes() == edited


def test_stated_facts_last(cohort):
    cohort.run()
    remeasure(cohort.out / "a", fovea=(50, 6), report=False)
    remeasure(cohort.out / "a", eye="L", spacing_um=(8, 50, 200), report=False)
    assert cohort.run() == []
    content = content_of(cohort.out / "a")
    assert (content["fovea"]["ascan"], content["fovea"]["origin"], content["eye"]) == (
        50,
        "user",
        "L",
    )
    voxels = (small_eye().segmentation().lesions == 1).sum()
    assert content["lesion_volume_nl"]["IRF"] == pytest.approx(voxels * VOXEL_NL / 2)
    assert load_result(cohort.out / "a").measurements.fovea[:2] == (50, 6)


def test_a_moved_scan_is_found_again_and_a_changed_one_refused(cohort, tmp_path):
    cohort.run()
    moved = cohort.scans.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="has moved or changed"):
        remeasure(cohort.out / "a")
    remeasure(cohort.out, scans=moved, report=False)
    assert load_result(cohort.out / "b").scan.image[0, 0, 0] == 1
    write_scan(moved / "b.nii.gz", 5)
    with pytest.raises(InputError, match="has moved or changed"):
        load_result(cohort.out / "b")


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("lesions.nii.gz", lambda path: edit(path, lambda labels: labels.fill(9)), "holds label 9"),
        (
            "layers.nii.gz",
            lambda path: nibabel.save(nibabel.load(path).slicer[1:], path),
            "save it on the scan's grid",
        ),
        ("boundaries.npz", lambda path: path.write_bytes(b""), "missing or damaged"),
        ("provenance.json", lambda path: path.write_text("[]"), "missing or damaged"),
        ("provenance.json", lambda path: path.write_text('{"format_version": 2}'), "upgrade"),
    ],
)
def test_unusable_files_are_named_and_left_alone(cohort, name, spoil, message):
    cohort.run(cohort.scans / "a.nii.gz")
    spoil(cohort.out / "a" / name)
    before = {path: old for path, old in cohort.files().items() if path.suffix != ".csv"}
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        remeasure(cohort.out)
    assert all(path.read_bytes() == old for path, old in before.items())

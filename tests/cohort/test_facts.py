import pytest

from monai_ext import load_result, remeasure
from tests.cohort.fakes import VOXEL_NL, FakeSegmenter, content_of, small_eye, write_bscan


def axial_um(cohort):
    return {name: float(row["axial_spacing_um"]) for name, row in cohort.table().items()}


@pytest.fixture
def mixed(cohort):
    """The scan a states its spacing, and d does not."""
    return cohort.scans / "a.nii.gz", write_bscan(cohort.scans / "d.png")


def test_for_several_scans_options_only_fill_in(cohort, mixed):
    cohort.run(*mixed, spacing_um=(4, 20))
    assert axial_um(cohort) == {"a": 8, "d": 4}
    remeasure(cohort.out, spacing_um=(5, 20), report=False)
    assert axial_um(cohort) == {"a": 8, "d": 5}


def test_the_latest_word_holds(cohort, mixed):
    for inputs in (mixed[1:], mixed):
        cohort.run(*inputs, spacing_um=(4, 20))
        remeasure(cohort.out / "d", spacing_um=(6, 20), report=False)
        assert (cohort.run(*inputs), axial_um(cohort)["d"]) == ([], 6)
        cohort.run(*inputs, spacing_um=(4, 20))
        assert axial_um(cohort)["d"] == 4


def test_what_overrules_one_file_outlasts_the_cohorts_options(cohort, mixed):
    cohort.run(mixed[0], spacing_um=(7, 50))
    cohort.run(*mixed, spacing_um=(4, 20))
    assert axial_um(cohort) == {"a": 7, "d": 4}
    for scan in mixed:
        cohort.run(scan)
    assert axial_um(cohort) == {"a": 8, "d": 4}


def test_corrected_facts_last_through_a_new_model(cohort):
    scan, folder = cohort.scans / "a.nii.gz", cohort.out / "a"
    cohort.run(scan)
    remeasure(folder, fovea=(50, 6), report=False)
    remeasure(folder, eye="L", spacing_um=(8, 50, 200), report=False)
    assert (cohort.run(scan), cohort.run(scan, segmenter=FakeSegmenter("new"))) == ([], [0])
    content = content_of(folder)
    assert (content["fovea"]["origin"], content["eye"]) == ("user", "L")
    voxels = (small_eye().segmentation().lesions == 1).sum()
    assert content["lesion_volume_nl"]["IRF"] == pytest.approx(voxels * VOXEL_NL / 2)
    assert load_result(folder).measurements.fovea[:2] == (50, 6)

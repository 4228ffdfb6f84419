import errno
import gc
import json
import subprocess
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest

from monai_ext import remeasure
from monai_ext.cohort import writing
from monai_ext.cohort.combination import CombinedSegmenter
from monai_ext.cohort.outcome import ScansFailedError
from monai_ext.errors import InputError
from tests.cohort.fakes import VOXEL_NL, FakeSegmenter, small_eye, write_bundle, write_scan
from tests.io.oct_files import write_dicom


def test_files_of_a_result(cohort):
    cohort.run(eye="L")
    truth, folder = small_eye().segmentation(), cohort.out / "b"
    with np.load(folder / "boundaries.npz") as stored:
        assert list(stored["names"]) == list(truth.scheme.boundaries)
        assert stored["rows"].dtype == np.float32
        np.testing.assert_array_equal(stored["rows"], truth.rows.transpose(0, 2, 1))
        assert stored["uncertainty_rows"].shape == (11, 15, 120)
        assert stored["valid"].shape == stored["doubtful"].shape == (15, 120)
    with np.load(folder / "thickness.npz") as stored:
        assert stored["names"][0] == "ILM to BM"
        np.testing.assert_allclose(
            stored["thickness_um"][0], 8 * (truth.rows[-1] - truth.rows[0]).T
        )
    lesions = np.asarray(nibabel.load(folder / "lesions.nii.gz").dataobj)
    np.testing.assert_array_equal(lesions, truth.lesions.transpose(1, 0, 2))

    content = json.loads((folder / "measurements.json").read_text())
    assert content["spacing_um"] == {"axial": 8, "lateral": 50, "bscan": 400}
    assert (content["eye"], content["eye_origin"], content["weights_sha256"]) == (
        "L",
        "user",
        "abc",
    )
    assert content["lesion_volume_nl"]["IRF"] == pytest.approx((lesions == 1).sum() * VOXEL_NL)
    row = cohort.table()["b"]
    assert float(row["IRF_volume_nl"]) == content["lesion_volume_nl"]["IRF"]
    assert float(row["ilm_to_bm_central_um"]) == content["central_subfield_thickness_um"]
    assert (row["status"], row["ilm_to_bm_inner_superior_um"]) == ("ok", "")
    assert (row["source"], row["review"]) == (str(cohort.scans / "b.nii.gz"), "unreviewed")


def test_a_lesion_model_writes_no_boundaries_and_leaves_none_behind(cohort):
    cohort.run(report=True)
    (cohort.out / "a" / "notes.txt").write_text("mine")
    cohort.run(segmenter=FakeSegmenter("other", lesions_only=True))
    names = {path.name for path in (cohort.out / "a").iterdir()} - {"maps.npz", "thumbnail.jpg"}
    assert names == {
        "lesions.nii.gz",
        "measurements.json",
        "provenance.json",
        "versions",
        "notes.txt",
    }


def test_the_layers_rename_fluid_of_the_wrong_kind_and_lose_none():
    class Confused(FakeSegmenter):
        def __call__(self, scan):
            found = super().__call__(scan)
            return replace(found, lesions=np.uint8([0, 2, 1, 3, 4])[found.lesions])

    eye = small_eye()
    combined = CombinedSegmenter(layers=FakeSegmenter(), lesions=Confused())(eye.scan)
    assert {1, 2} <= set(np.unique(combined.lesions))
    np.testing.assert_array_equal(combined.lesions, eye.segmentation().lesions)


def test_layers_combine_with_another_bundles_lesions(cohort, tmp_path):
    bundle = write_bundle(tmp_path / "fluid", lesions_only=True, weights_hash="def")
    cohort.run(cohort.scans / "a.nii.gz", lesion_bundle=bundle)
    row = cohort.table()["a"]
    inside_retina = np.isin(small_eye().segmentation().lesions, (1, 2)).sum()
    assert float(row["fluid_volume_nl"]) == pytest.approx(inside_retina * VOXEL_NL)
    assert float(row["fluid_volume_1mm_nl"]) > 0
    assert row["weights_sha256"] == "abc+def"
    with pytest.raises(InputError, match="no boundaries to combine"):
        cohort.run(segmenter=FakeSegmenter(lesions_only=True), lesion_bundle=bundle)


def test_each_failure_stays_alone(cohort):
    class Crashing(FakeSegmenter):
        def __call__(self, scan):
            if scan.image[0, 0, 0] == 2:
                raise RuntimeError("out of\nmemory")
            return super().__call__(scan)

    (cohort.scans / "a.nii.gz").write_bytes(b"junk")
    with pytest.raises(ScansFailedError, match=r"^\S+a.nii.gz: .*\(2 of 3 scans failed") as caught:
        cohort.run(segmenter=Crashing())
    assert [outcome.status for outcome in caught.value.outcomes] == ["failed", "done", "failed"]
    table = cohort.table()
    assert [row["status"] for row in table.values()] == ["failed", "ok", "failed"]
    assert table["c"]["reason"].endswith("c.nii.gz: RuntimeError: out of memory")
    assert not (cohort.out / "a").exists()


def test_only_what_changed_is_done_again(cohort):
    assert cohort.run() == [0, 1, 2]
    before = cohort.files()
    assert cohort.run() == []
    assert cohort.files() == before
    write_scan(cohort.scans / "b.nii.gz", 9)
    assert cohort.run() == [9]
    (cohort.out / "a" / "boundaries.npz").write_bytes(b"PK")
    (cohort.out / "b" / "lesions.nii.gz").unlink()
    (cohort.out / "c" / "versions" / "0.npz").unlink()
    assert cohort.run() == [2]
    repaired = (cohort.out / "a" / "boundaries.npz", cohort.out / "b" / "lesions.nii.gz")
    assert all(path.read_bytes() == before[path] for path in repaired)


@pytest.mark.parametrize(
    "change",
    [
        {"segmenter": FakeSegmenter("retrained")},
        {"eye": "L"},
        {"spacing_um": (8, 50, 300)},
        {"fovea": (50, 7)},
        {"first_bscan": "inferior"},
    ],
)
def test_other_weights_or_options_are_not_reused(cohort, change):
    cohort.run(cohort.scans / "b.nii.gz")
    assert cohort.run(cohort.scans / "b.nii.gz", **change) == [1]


def test_an_interrupted_run_continues(cohort):
    class Interrupted(FakeSegmenter):
        def __call__(self, scan):
            if len(self.marks) == 2:
                raise KeyboardInterrupt
            return super().__call__(scan)

    with pytest.raises(KeyboardInterrupt):
        cohort.run(segmenter=Interrupted())
    assert list(cohort.table()) == ["a", "b"]
    assert cohort.run() == [2]


def test_a_long_run_writes_its_table_on_the_way(cohort, monkeypatch):
    class Watching(FakeSegmenter):
        def __call__(self, scan):
            if len(self.marks) == 2:
                assert "a" in cohort.table()
            return super().__call__(scan)

    monkeypatch.setattr("monai_ext.cohort.runner.TABLES_EVERY_S", 0)
    assert cohort.run(segmenter=Watching()) == [0, 1, 2]


def test_output_among_the_inputs_harms_none(cohort):
    theirs = cohort.scans / "a" / "measurements.json"
    theirs.parent.mkdir()
    theirs.write_text("theirs")
    assert cohort.run(output_dir=cohort.scans) == [0, 1, 2]
    assert cohort.run(output_dir=cohort.scans) == []
    assert theirs.read_text() == "theirs"
    assert {path.name for path in cohort.scans.iterdir() if path.is_dir()} == {*"abc", "a-2"}


def test_a_full_disk_ends_the_run_and_keeps_the_old_result(cohort, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    cohort.run()
    before, segmenter = cohort.files(), FakeSegmenter("new")
    monkeypatch.setattr(writing, "as_json", full)
    with pytest.raises(InputError, match=r"out: cannot write there \(No space left"):
        cohort.run(segmenter=segmenter)
    assert len(segmenter.marks) < 3
    assert cohort.files() == before


def test_unwritable_output_is_refused_before_any_work(cohort, monkeypatch):
    def read_only(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    segmenter = FakeSegmenter()
    with pytest.raises(InputError, match="cannot write there"):
        cohort.run(segmenter=segmenter, output_dir=cohort.scans / "a.nii.gz")
    monkeypatch.setattr(Path, "touch", read_only)
    with pytest.raises(InputError, match="Permission denied"):
        cohort.run(segmenter=segmenter)
    assert segmenter.marks == []


def test_few_scans_are_in_memory_at_once(cohort):
    images, alive = [], []

    class Counting(FakeSegmenter):
        def __call__(self, scan):
            images.append(weakref.ref(scan.image))
            alive.append(sum(image() is not None for image in images))
            return super().__call__(scan)

    for mark in range(3, 10):
        write_scan(cohort.scans / f"{mark}.nii.gz", mark)
    gc.disable()
    try:
        cohort.run(segmenter=Counting())
    finally:
        gc.enable()
    assert len(alive) == 10
    assert max(alive) <= 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eye": "both"}, "must be R or L"),
        ({"fovea": (60, 7)}, "give one scan"),
        ({"fovea": 5}, "an A-scan and a B-scan"),
        ({"first_bscan": "top"}, "superior or inferior"),
    ],
)
def test_bad_options_are_refused_up_front(cohort, options, message):
    with pytest.raises(InputError, match=message):
        cohort.run(**options)
    assert not cohort.out.exists()


def test_two_ranks_do_each_scan_once_and_write_one_table(cohort, tmp_path):
    (cohort.scans / "d.nii.gz").write_bytes(b"junk")
    script = (
        "import sys; from monai_ext.cohort.runner import CohortRunner\n"
        "from monai_ext.io.discovery import find_scans\n"
        "from tests.cohort.fakes import FakeSegmenter\n"
        "log, scans, out = sys.argv[1:]; model = FakeSegmenter(log=log)\n"
        "sources = find_scans([scans])\n"
        "CohortRunner(segmenter=model, sources=sources, output_dir=out, report=False).run()"
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*launcher, sys.executable, "-c", script, tmp_path / "log", cohort.scans, cohort.out]
    result = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 1
    assert result.stderr.count("1 of 4 scans failed") == 1
    assert sorted((tmp_path / "log").read_text().splitlines()) == ["0 0", "0 2", "1 1"]
    assert [row["status"] for row in cohort.table().values()] == ["ok", "ok", "ok", "failed"]


def test_dicom_segmentation_is_written_on_request_and_follows_corrections(cohort, tmp_path):
    path = tmp_path / "eye.dcm"
    write_dicom(path, small_eye().scan.image)
    cohort.run(path, dicom_seg=True, spacing_um=(8, 50, 400))
    folder = cohort.out / "eye"
    assert pydicom.dcmread(folder / "segmentation.dcm").pixel_array.any()
    lesions = nibabel.load(folder / "lesions.nii.gz")
    kept = np.asarray(lesions.dataobj) == 1
    kept[:60] = False
    nibabel.save(nibabel.Nifti1Image(np.uint8(kept), lesions.affine), folder / "lesions.nii.gz")
    remeasure(folder, report=False)
    stored = highdicom.seg.segread(folder / "segmentation.dcm")
    (irf,) = stored.get_segment_numbers(segment_label="IRF")
    frames = stored.PerFrameFunctionalGroupsSequence
    is_irf = [one.SegmentIdentificationSequence[0].ReferencedSegmentNumber == irf for one in frames]
    assert stored.pixel_array[is_irf].sum() == kept.sum()
    assert (folder / "measurements.dcm").is_file()

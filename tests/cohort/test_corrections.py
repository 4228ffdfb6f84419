from pathlib import Path

import nibabel
import numpy as np
import pytest

from monai_ext import load_result, remeasure
from monai_ext.cohort.corrections import restore_version, save_correction
from monai_ext.cohort.facts import ScanFacts
from monai_ext.cohort.folder import StaleVersionError
from monai_ext.cohort.result import read_result
from monai_ext.errors import InputError
from tests.cohort.fakes import (
    VOXEL_NL,
    FakeSegmenter,
    content_of,
    edit,
    erase_irf,
    small_eye,
    write_scan,
)


@pytest.fixture
def result(cohort):
    cohort.run(cohort.scans / "a.nii.gz")
    return read_result(cohort.out / "a")


def with_ilm_raised(result, by=3):
    rows = result.visit.segmentation.rows.copy()
    rows[0, 30:90] -= by
    return rows


def test_measuring_untouched_results_changes_nothing(cohort):
    (cohort.scans / "d.nii.gz").write_bytes(b"junk")
    with pytest.raises(InputError):
        cohort.run(eye="R")
    before = cohort.files()
    remeasure(cohort.out, report=False)
    assert cohort.files() == before


@pytest.mark.parametrize("measured_first", [False, True])
def test_corrected_lesions_count_and_outlast_a_new_model(cohort, measured_first):
    cohort.run()
    folder = cohort.out / "a"
    edited = edit(folder / "lesions.nii.gz", erase_irf)
    cohort.run(cohort.scans / "b.nii.gz")
    assert cohort.table()["a"]["flags"].startswith("corrections_not_measured")
    if measured_first:
        remeasure(folder, report=False)

    assert cohort.run(segmenter=FakeSegmenter("new")) == [1, 2]
    assert [outcome.status for outcome in cohort.outcomes] == ["edited", "done", "done"]
    assert (folder / "lesions.nii.gz").read_bytes() == edited
    a, b, _ = cohort.table().values()
    assert float(a["IRF_volume_nl"]) == 0 < float(b["IRF_volume_nl"])
    assert (a["status"], a["review"], a["flags"].split()[-1]) == ("ok", "corrected", "corrected")
    assert content_of(folder)["corrected_files"] == ["lesions.nii.gz"]
    restore_version(read_result(folder), 0)
    assert cohort.table()["a"]["IRF_volume_nl"] == b["IRF_volume_nl"]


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


def test_a_save_updates_everything_and_keeps_every_version(cohort, result):
    model_um = result.visit.measurements.central_subfield_thickness_um
    first = save_correction(result, rows=with_ilm_raised(result), author="A", checked_bscans=[7])
    assert first.visit.measurements.central_subfield_thickness_um == pytest.approx(
        model_um + 24, abs=2
    )
    ungradable = np.zeros((120, 15), dtype=bool)
    ungradable[:10, 0] = True
    lesions = np.zeros_like(first.visit.segmentation.lesions)
    facts = ScanFacts(fovea=(58, 7))
    save_correction(first, lesions=lesions, ungradable=ungradable, facts=facts, author="B")

    latest, row = read_result(result.folder), cohort.table()["a"]
    history = latest.provenance.history
    assert [(one.author, bool(one.time), one.review, one.checked_bscans) for one in history] == [
        (None, False, "unreviewed", []),
        ("A", True, "corrected", [7]),
        ("B", True, "corrected", [7]),
    ]
    assert latest.visit.measurements.to_json("a").items() <= content_of(result.folder).items()
    saved_um = latest.visit.measurements.central_subfield_thickness_um
    assert float(row["central_subfield_thickness_um"]) == pytest.approx(saved_um, abs=0.01)
    assert (float(row["IRF_volume_nl"]), content_of(result.folder)["fovea"]["ascan"]) == (0, 58)
    np.testing.assert_array_equal(~latest.visit.measurements.quality.valid, ungradable)
    for version, saved in zip(history, (result, first), strict=False):
        kept = latest.labels_of(version).segmentation
        np.testing.assert_array_equal(kept.rows, saved.visit.segmentation.rows)
        np.testing.assert_array_equal(kept.lesions, small_eye().segmentation().lesions)


def test_a_verdict_reaches_the_table_and_a_rejection_withholds(cohort, result):
    thickness_um = cohort.table()["a"]["central_subfield_thickness_um"]
    result = save_correction(result, review="rejected")
    row = cohort.table()["a"]
    assert (row["status"], row["central_subfield_thickness_um"]) == ("rejected", "")
    assert row["reason"].startswith("rejected: ")
    save_correction(result, review="accepted")
    assert cohort.run(cohort.scans / "a.nii.gz", segmenter=FakeSegmenter("new")) == []
    row = cohort.table()["a"]
    assert (row["review"], row["central_subfield_thickness_um"]) == ("accepted", thickness_um)


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda _, result: save_correction(result, review="accepted"),
        lambda _, result: edit(result.folder / "lesions.nii.gz", erase_irf),
        lambda cohort, result: cohort.run(result.source.path, segmenter=FakeSegmenter("new")),
    ],
)
def test_a_save_from_a_stale_version_is_refused(cohort, result, meanwhile):
    meanwhile(cohort, result)
    before = cohort.files()
    with pytest.raises(StaleVersionError):
        save_correction(result, rows=with_ilm_raised(result))
    assert cohort.files() == before


def test_a_save_made_while_the_network_runs_is_kept(cohort, result):
    class Slow(FakeSegmenter):
        def __call__(self, scan):
            save_correction(result, rows=with_ilm_raised(result))
            return super().__call__(scan)

    cohort.run(result.source.path, segmenter=Slow("new"))
    row = cohort.table()["a"]
    assert (row["review"], row["weights_sha256"]) == ("corrected", "abc")


@pytest.mark.parametrize("moves", [0, 1, 2, 5, 9])
def test_a_save_cut_short_is_whole_or_absent(cohort, result, monkeypatch, moves):
    allowed, rows = iter(range(moves)), with_ilm_raised(result)

    def dying(move):
        def attempt(path, target):
            if next(allowed, None) is None:
                raise KeyboardInterrupt
            return move(path, target)

        return attempt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", dying(Path.replace))
        patch.setattr(Path, "rename", dying(Path.rename))
        save_correction(result, rows=rows)
    after = read_result(result.folder)
    expected = rows if moves else result.visit.segmentation.rows
    np.testing.assert_array_equal(after.visit.segmentation.rows, expected)
    assert len(after.provenance.history) == 1 + bool(moves)
    assert after.visit.measurements.to_json("a").items() <= content_of(result.folder).items()
    assert not [*result.folder.glob(".*"), *result.folder.glob("*yours*")]


def test_a_redrawn_boundary_leaves_no_trace_of_an_exclusion(cohort):
    class LosingBM(FakeSegmenter):
        def __call__(self, scan):
            segmentation = super().__call__(scan)
            segmentation.rows[-1, 40:80] += 20
            segmentation.uncertainty_rows[-1, 40:80] = 30
            return segmentation

    cohort.run(cohort.scans / "a.nii.gz", segmenter=LosingBM())
    cohort.run(cohort.scans / "b.nii.gz")
    assert cohort.table()["a"]["central_subfield_thickness_um"] == ""
    save_correction(read_result(cohort.out / "a"), rows=small_eye().segmentation().rows)
    redrawn, right = (content_of(cohort.out / name) for name in "ab")
    for key in ("etdrs_thickness_um", "lesion_volume_nl", "valid_fraction", "bscans_to_review"):
        assert redrawn[key] == right[key]


def test_lesions_drawn_where_the_scan_is_dark_count(cohort):
    path = cohort.scans / "a.nii.gz"
    edit(path, lambda image: image[4:20, :, 7].fill(0))
    cohort.run(path)
    folder = cohort.out / "a"
    before_nl = content_of(folder)["lesion_volume_nl"]["PED"]
    edit(folder / "lesions.nii.gz", lambda labels: labels[5:15, 60:70, 7].fill(3))
    remeasure(folder, report=False)
    assert content_of(folder)["lesion_volume_nl"]["PED"] >= before_nl + 99 * VOXEL_NL


def test_boundaries_that_cross_are_refused(result):
    with pytest.raises(InputError, match="ordered"):
        save_correction(result, rows=with_ilm_raised(result, by=-50))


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
        ("versions/0.npz", lambda path: path.write_bytes(b""), "missing or damaged"),
        ("provenance.json", lambda path: path.write_text("[]"), "missing or damaged"),
        ("provenance.json", lambda path: path.write_text('{"format_version": 3}'), "upgrade"),
    ],
)
def test_unusable_files_are_named_and_left_alone(cohort, name, spoil, message):
    cohort.run(cohort.scans / "a.nii.gz")
    spoil(cohort.out / "a" / name)
    before = {path: old for path, old in cohort.files().items() if path.parent != cohort.out}
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        remeasure(cohort.out)
    assert all(path.read_bytes() == old for path, old in before.items())

import hashlib
import json
import shutil
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ext.errors import InputError
from monai_ext.io.label_maps import write_label_map
from monai_ext.io.reading import read_scan
from monai_ext.label_server import retraining
from monai_ext.label_server.saved_labels import SavedLabels
from monai_ext.label_server.segments import Segments
from monai_ext.label_server.served_model import (
    OUTCOME,
    Proposal,
    RunVerdict,
    ServedModel,
    _trainable,
)
from monai_ext.label_server.splits import Sides, deal_patients, split_patients
from monai_ext.label_server.studies import Studies, content_key, stamp
from monai_ext.label_server.upgrade import upgrade_saves
from monai_ext.label_server.workspace import open_workspace
from monai_ext.layer_maps import layer_map
from monai_ext.schemes import BOUNDARY_NAMES, DUKE_BOUNDARIES, LabelScheme
from monai_ext.simulator.eye import PHANTOM_SCHEME, simulate_eye
from monai_ext.volume import Segmentation
from tests.io.oct_files import write_nifti
from tests.io.spectralis_files import e2e_series, write_e2e

SEGMENTS = Segments().holding([PHANTOM_SCHEME])
VALUES = SEGMENTS.values
FIRST_SCHEME = LabelScheme(
    DUKE_BOUNDARIES, {"fluid": ("ILM", "IB-RPE"), "drusen": ("IB-RPE", "BM")}
)
FINE_SCHEME = LabelScheme(
    [name for name in BOUNDARY_NAMES if name != "GCL/IPL"],
    {
        "IRF": ("ILM", "IS/OS"),
        "SRF": ("IS/OS", "IB-RPE"),
        "PED": ("OB-RPE", "BM"),
        "SHRM": ("ELM", "IB-RPE"),
        "drusen": ("IB-RPE", "BM"),
    },
)
FILES = ("ann/right.nii", "ann/2026/left.nii", "bob/only.nii", "loose.nii")


@pytest.fixture(scope="module")
def eyes():
    shape = (160, 48, 3)
    return {file: simulate_eye(shape=shape, seed=seed) for seed, file in enumerate(FILES)}


@pytest.fixture
def labels(tmp_path, eyes):
    for file, (scan, _) in eyes.items():
        (path := tmp_path / "studies" / file).parent.mkdir(parents=True, exist_ok=True)
        write_label_map(path, scan.image, scan.geometry)
    (tmp_path / "studies" / "broken.nii").write_text("not a scan")
    return reopened(tmp_path)


def reopened(root):
    return SavedLabels(root / "work", Studies(root / "studies"), SEGMENTS)


@pytest.fixture
def check(labels, eyes):
    """Save the exact labels of a file, with the given B-scans marked as checked."""

    def save(file, *bscans):
        source = labels.studies.source(file.rpartition("/")[2].removesuffix(".nii"))
        scan, segmentation = read_scan(source), eyes[file].segmentation()
        labels.keep_proposal(source, Proposal(segmentation, None, "weights"), scan)
        saved = SEGMENTS.flatten(segmentation)
        saved[0, 0, list(bscans)] = VALUES["checked layers"]
        saved[0, 1, list(bscans)] = VALUES["checked lesions"]
        labels.save(source, scan, saved, list(VALUES))
        return source

    return save


def model_in(labels):
    return SimpleNamespace(name="m", scheme=PHANTOM_SCHEME, runs_folder=labels.workspace / "m")


def test_a_patient_is_an_entry_of_the_studies_folder(labels):
    patients = {name: labels.studies.patient(s) for name, s in labels.studies.sources.items()}
    assert patients["right"] == patients["left"] == "ann"
    assert (patients["only"], patients["loose"]) == ("bob", "loose.nii")


def test_saves_add_up_and_read_back_as_training_labels(labels, eyes, check):
    source = check(FILES[0])
    assert labels.graded() == {}
    check(FILES[0], 0)
    earlier = {path: path.read_bytes() for path in labels.newest()["right"].iterdir()}
    check(FILES[0], 2)
    assert earlier == {path: path.read_bytes() for path in earlier}

    _, read = labels.entry(source, labels.newest()["right"]).case().load()
    truth = eyes[FILES[0]].annotation
    for name, rows in read.boundaries.items():
        assert np.isfinite(rows).any(axis=0).tolist() == [True, False, True]
        assert np.nanmax(np.abs(rows - truth.boundaries[name])) <= 0.5
    for name, (mask, graded) in read.lesions.items():
        assert graded.tolist() == [True, False, True]
        np.testing.assert_array_equal(mask, truth.lesions[name].mask & graded)

    shutil.rmtree(labels.newest()["right"])
    assert labels.graded()["right"]["layers"] == [0]


def test_labels_follow_a_moved_scan_and_leave_a_replaced_one(tmp_path, check):
    moved, replaced = check("loose.nii", 1).path, check("bob/only.nii", 1).path
    moved.rename(tmp_path / "studies" / "bob" / moved.name)
    shutil.copy(tmp_path / "studies" / FILES[0], replaced)
    labels = reopened(tmp_path)
    assert list(labels.graded()) == ["loose"]
    assert [folder.name[:8] for folder in labels.orphans()] == ["only.nii"]


def test_scans_of_one_name_size_and_time_never_share_a_download(tmp_path, labels):
    source = labels.studies.source("only")
    shutil.copytree(tmp_path / "studies", tmp_path / "others")
    stamps = {stamp(source), stamp(Studies(tmp_path / "others").source("only"))}
    (tmp_path / "others/bob/only.nii").replace(source.path)
    assert len(stamps | {stamp(source)}) == 3


def test_training_needs_two_graded_patients(labels, check):
    check(FILES[0], 1)
    check(FILES[1], 1)
    with pytest.raises(InputError, match="a further patient"):
        split_patients(model_in(labels), labels)


def test_unlabelled_scans_train_unless_their_patient_is_held_out(labels, check):
    check("ann/right.nii", 1)
    earlier = RunVerdict(trained_on=[content_key(check("bob/only.nii", 1))], held_out=[], epochs=1)
    earlier.write(model_in(labels).runs_folder / "0001" / OUTCOME)
    entries = retraining._entries(labels, split_patients(model_in(labels), labels))
    assert {entry.scan.name: (entry.split, bool(entry.lesions)) for entry in entries} == {
        "right.nii": ("validation", True),
        "only.nii": ("train", True),
        "loose.nii": ("train", False),
    }


def test_a_graded_scan_in_two_patients_is_refused(tmp_path, check):
    shutil.copy(check("loose.nii", 1).path, tmp_path / "studies" / "bob")
    labels = reopened(tmp_path)
    with pytest.raises(InputError, match="the same scan is also in"):
        split_patients(model_in(labels), labels)


@settings(deadline=None, max_examples=50)
@given(st.lists(st.sets(st.sampled_from(["layers", "fluid"]), min_size=1), max_size=12))
def test_patients_never_change_sides(gradings):
    parts, sides = {}, Sides(set(), set())
    for index, grading in enumerate(gradings):
        parts[f"p{index}"] = grading
        earlier, sides = sides, deal_patients(parts, sides)
        assert earlier.trained_on <= sides.trained_on and earlier.held_out <= sides.held_out
        assert sorted([*sides.trained_on, *sides.held_out]) == sorted(parts)


def test_about_one_patient_in_five_is_held_out():
    sides = deal_patients({f"p{n}": {"layers"} for n in range(20)}, Sides(set(), set()))
    assert len(sides.held_out) == 4


def test_only_an_adopted_run_is_served(tmp_path):
    model = ServedModel("sd_retinanet", tmp_path)
    shipped, served = model.bundle, []
    for number, adopted in enumerate([False, True, False], start=1):
        outcome = RunVerdict(trained_on=[], held_out=[], epochs=1, adopted=adopted)
        outcome.write(model.runs_folder / f"{number:04}" / OUTCOME)
        served.append(model.bundle)
    assert served == [shipped, model.runs_folder / "0002", model.runs_folder / "0002"]


def test_a_trained_model_keeps_its_scheme_and_regains_what_it_left_out():
    without_drusen = LabelScheme(DUKE_BOUNDARIES, {"fluid": ("ILM", "IB-RPE")})
    assert _trainable(without_drusen, FINE_SCHEME) == FIRST_SCHEME
    only_irf = LabelScheme(FINE_SCHEME.boundaries, {"IRF": ("ILM", "IS/OS")})
    assert _trainable(only_irf, FINE_SCHEME) == FINE_SCHEME


def write_first_workspace(folder, scans, eye):
    """As version 0.1.0 wrote it: B-scan 1 of each scan is graded, on the scan's own grid."""
    names = [*FIRST_SCHEME.layer_labels, "fluid", "drusen", "checked layers", "checked lesions"]
    values = {name: value for value, name in enumerate(names, start=1)}
    folder.mkdir()
    (folder / "segments.json").write_text(json.dumps({"format_version": 1, "labels": values}))
    rows = np.stack([eye.annotation.boundaries[name] for name in DUKE_BOUNDARIES])
    label = layer_map(rows, len(eye.scan.image))
    label[np.rint(rows[4, 20, 1]).astype(int), 20, 1] = values["fluid"]
    grading = {"format_version": 1, "bscans": {"layers": [1], "fluid": [1]}}
    for path in scans:
        is_nifti = path.suffix == ".nii"
        files = [
            None if is_nifti else 0,
            [[path.name, hashlib.sha256(path.read_bytes()).hexdigest()]],
        ]
        key = hashlib.sha256(json.dumps(files).encode()).hexdigest()[:16]
        (save := folder / "labels" / f"{path.name}-{key}" / "0001").mkdir(parents=True)
        for name, voxels in {"label": label, "fluid": np.uint8(label == values["fluid"])}.items():
            image = nibabel.Nifti1Image(voxels.swapaxes(0, 1), np.diag([-1, -0.004, 1, 1]))
            if is_nifti:
                image = nibabel.Nifti1Image(voxels, nibabel.load(path).affine)
            image.to_filename(save / f"{name}.nii.gz")
        graded_rows = (rows * [np.nan, 1, np.nan]).swapaxes(1, 2)
        np.savez(save / "boundaries.npz", names=DUKE_BOUNDARIES, rows=graded_rows)
        (save / "grading.json").write_text(json.dumps(grading))
    return values, label


def test_a_workspace_of_the_first_version_serves_a_finer_model(tmp_path, eyes):
    (tmp_path / "studies").mkdir()
    eye = eyes[FILES[0]]
    steps_mm = np.divide(eye.scan.geometry.spacing, 1000)
    scans = [
        write_nifti(tmp_path / f"studies/{n}.nii", eye.scan.image, (0, 1, 2), steps_mm)
        for n in "ab"
    ]
    values, label = write_first_workspace(tmp_path / "work", scans, eye)
    stored = {path: path.read_bytes() for path in tmp_path.glob("work/labels/*/*/*")}

    segments = open_workspace(tmp_path / "work", [FINE_SCHEME])
    assert segments.names == (*values, "IRF", "SRF", "PED", "SHRM")
    assert open_workspace(tmp_path / "work", [FIRST_SCHEME]) == segments
    labels = SavedLabels(tmp_path / "work", Studies(tmp_path / "studies"), segments)
    assert labels.graded() == {name: {"layers": [1], "fluid": [1]} for name in "ab"}
    model = SimpleNamespace(name="m", scheme=FINE_SCHEME, runs_folder=tmp_path / "m")
    assert split_patients(model, labels) == ({"a.nii"}, {"b.nii"})
    scan = read_scan(source := labels.studies.source("a"))
    np.testing.assert_array_equal(labels.latest(source, scan), label)

    rows = np.stack([eye.annotation.boundaries[name] for name in FINE_SCHEME.boundaries])
    result = Segmentation(FINE_SCHEME, np.zeros_like(label), rows)
    labels.keep_proposal(source, Proposal(result, None, "weights"), scan)
    saved = segments.flatten(result)
    saved[np.rint(rows[4, 20, 2]).astype(int), 20, 2] = segments.values["IRF"]
    labels.save(source, scan, saved, segments.names)
    assert labels.graded()["a"] == {"layers": [1], "fluid": [1, 2], "IRF": [2], "SRF": [2]}
    assert stored == {path: path.read_bytes() for path in stored}


def test_the_first_versions_labels_of_an_e2e_scan_follow_its_registration(tmp_path, eyes):
    (tmp_path / "studies").mkdir()
    eye = eyes[FILES[0]]
    series = e2e_series(eye.scan.image, "R", registration=(5, 0, 3))
    path = write_e2e(tmp_path / "studies/a.e2e", series)
    values, label = write_first_workspace(tmp_path / "work", [path], eye)
    labels = SavedLabels(tmp_path / "work", Studies(path.parent), Segments(tuple(values)))
    source = labels.studies.source("a")
    before = labels.entry(source, labels.newest()["a"]).case().load()[1]
    for _ in range(2):
        upgrade_saves(labels)
    assert labels.newest()["a"].name == "0002"
    scan, after = labels.entry(source, labels.newest()["a"]).case().load()

    np.testing.assert_allclose(scan.image[:-3, :-5], eye.scan.image[3:, 5:], atol=2)
    np.testing.assert_array_equal(labels.latest(source, scan)[:-3, :-5], label[3:, 5:])
    np.testing.assert_array_equal(after.lesions["fluid"].mask[:-3, :-5], label[3:, 5:] == 8)
    for name, rows in before.boundaries.items():
        np.testing.assert_allclose(after.boundaries[name][:-5], rows[5:] - 3, atol=0.5)
        assert np.isnan(after.boundaries[name][-5:]).all()

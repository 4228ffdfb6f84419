import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ext.errors import InputError
from monai_ext.io.label_maps import write_label_map
from monai_ext.io.reading import read_scan
from monai_ext.label_server import retraining
from monai_ext.label_server.saved_labels import SavedLabels
from monai_ext.label_server.segments import editor_labels, flatten
from monai_ext.label_server.served_model import OUTCOME, Outcome, Proposal, ServedModel
from monai_ext.label_server.splits import Sides, deal_patients, split_patients
from monai_ext.label_server.studies import Studies, content_key
from monai_ext.label_server.workspace import open_workspace
from monai_ext.schemes import LabelScheme
from monai_ext.simulator.eye import PHANTOM_SCHEME, simulate_eye

VALUES = editor_labels(PHANTOM_SCHEME)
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
    return SavedLabels(root / "work", Studies(root / "studies"), PHANTOM_SCHEME)


@pytest.fixture
def check(labels, eyes):
    """Save the exact labels of a file, with the given B-scans marked as checked."""

    def save(file, *bscans):
        source = labels.studies.source(file.rpartition("/")[2].removesuffix(".nii"))
        geometry, segmentation = read_scan(source).geometry, eyes[file].segmentation()
        labels.keep_proposal(source, Proposal(segmentation, None, "weights"), geometry)
        saved = flatten(segmentation)
        saved[0, 0, list(bscans)] = VALUES["checked layers"]
        saved[0, 1, list(bscans)] = VALUES["checked lesions"]
        labels.save(source, saved, list(VALUES), geometry)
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


def test_training_needs_two_graded_patients(labels, check):
    check(FILES[0], 1)
    check(FILES[1], 1)
    with pytest.raises(InputError, match="a further patient"):
        split_patients(model_in(labels), labels)


def test_unlabelled_scans_train_unless_their_patient_is_held_out(labels, check):
    check("ann/right.nii", 1)
    earlier = Outcome(trained_on=[content_key(check("bob/only.nii", 1))], held_out=[], epochs=1)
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
        outcome = Outcome(trained_on=[], held_out=[], epochs=1, adopted=adopted)
        outcome.write(model.runs_folder / f"{number:04}" / OUTCOME)
        served.append(model.bundle)
    assert served == [shipped, model.runs_folder / "0002", model.runs_folder / "0002"]


def test_a_workspace_keeps_its_scheme(tmp_path):
    open_workspace(tmp_path, PHANTOM_SCHEME)
    open_workspace(tmp_path, PHANTOM_SCHEME)
    with pytest.raises(InputError, match="other layers or lesions"):
        open_workspace(tmp_path, LabelScheme((), {"fluid": ()}))

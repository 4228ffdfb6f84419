"""Cases from public sets, on small files laid out as they are, and hiding their labels."""

import numpy as np
import pytest
from PIL import Image

from monai_ext.data.phantom import simulated_cases
from monai_ext.data.prepared import prepare_cases
from monai_ext.data.public import cirrus_cases, kermany_cases, retouch_cases
from monai_ext.data.withheld_labels import few_labels, without_labels
from monai_ext.errors import InputError
from monai_ext.schemes import LabelScheme
from tests.io.oct_files import retina

LESIONS = {"fluid": [], "drusen": []}
# The diagnosis, and the marked pixels of each mask that exists.
SCANS = [
    ("dme", {"cyst": 40, "fluid": 0}),
    ("amd", {"fluid": 30, "drusen": 20}),
    ("acontrol", {"cyst": 0, "fluid": 0}),
    ("", {"cyst": 0, "fluid": 0}),
]


@pytest.fixture
def cirrus(tmp_path):
    lines = ["id,group,diagnosis,cyst_px,fluid_px,drusen_px,hyperreflective_px"]
    for folder in ("images", "cyst", "fluid", "drusen"):
        (tmp_path / folder).mkdir()
    for day, (diagnosis, masks) in enumerate(SCANS):
        Image.fromarray(retina()[..., 0]).save(tmp_path / "images" / f"{day}.jpg")
        for kind, pixels in masks.items():
            mask = np.arange(48 * 64).reshape(48, 64) < pixels
            Image.fromarray(np.uint8(255 * mask)).save(tmp_path / kind / f"{day}.png")
        counts = [str(masks.get(kind, "")) for kind in ("cyst", "fluid", "drusen")]
        lines.append(",".join([str(day), str(day), diagnosis, *counts, ""]))
    (tmp_path / "index.csv").write_text("\n".join(lines))
    return tmp_path


def test_cirrus_is_scored_on_whole_masks_as_they_are(cirrus):
    graded = [set(case.load()[1].lesions) for case in cirrus_cases(cirrus)]
    assert graded == [{"fluid"}, {"drusen"}, {"fluid"}, {"fluid"}]
    assert [case.patient for case in cirrus_cases(cirrus, folds=[1])] == ["cirrus-1"]


def test_cirrus_trains_on_half_masks_and_not_on_doubtful_ones(cirrus):
    cases, scheme = cirrus_cases(cirrus, training=True), LabelScheme(lesions=LESIONS)
    prepared = prepare_cases(cases, scheme=scheme, spacing_um=(8, 90), cache_dir=cirrus / "cache")
    graded = [case.lesions_graded[0].tolist() for case in prepared]
    assert graded == [[True, True], [False, False], [True, True], [False, False]]
    assert [case.lesions[0, 0].any() for case in prepared] == [True, True, False, False]


def test_kermany_keeps_its_test_patients_apart_and_its_outlines_coarse(tmp_path):
    patients = {"a": "5", "b": "6", "c": ""}
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for name in patients:
        Image.fromarray(retina()[..., 0]).save(tmp_path / "images" / f"{name}.jpg")
        outline = np.repeat(np.arange(8, dtype=np.uint8), 6 * 64).reshape(48, 64)
        Image.fromarray(outline).save(tmp_path / "labels" / f"{name}.png")
    rows = "".join(f"{name},{patient},CNV\n" for name, patient in patients.items())
    (tmp_path / "index.csv").write_text(f"id,patient,diagnosis\n{rows}")
    assert [case.name for case in kermany_cases(tmp_path)] == ["b.jpg", "c.jpg"]
    (case,) = kermany_cases(tmp_path, test=True)
    heights = {name: grading.mask.sum() / 64 for name, grading in case.load()[1].lesions.items()}
    assert (case.name, heights) == ("a.jpg", {"IRF": 6, "SRF": 6, "elevation": 12})


def test_retouch_devices_are_told_by_folder(tmp_path):
    for number, device in enumerate(["Cirrus"] * 4 + ["Topcon"]):
        folder = tmp_path / f"RETOUCH-TrainingSet-{device}" / f"TRAIN00{number}"
        folder.mkdir(parents=True)
        (folder / "oct.mhd").touch(), (folder / "reference.mhd").touch()
    cases = retouch_cases(tmp_path, devices=["Cirrus", "Topcon"], every=2)
    assert [case.patient[-1] for case in cases] == ["0", "2", "4"]
    with pytest.raises(InputError, match="named after Spectralis"):
        retouch_cases(tmp_path, devices=["Spectralis"])


def graded_bscans(case):
    annotation = case.load()[1]
    graded = np.isfinite(annotation.boundaries["BM"]).any(axis=0)
    np.testing.assert_array_equal(graded, annotation.lesions["IRF"].graded)
    return graded.sum()


@pytest.mark.parametrize("seed", range(3))
def test_few_labels_keep_a_share_of_patients_or_of_bscans(seed):
    cases = simulated_cases(4, shape=(48, 32, 8))
    by_patient, by_bscan = (
        few_labels(cases, share=0.25, whole_patients=whole, seed=seed) for whole in (True, False)
    )
    assert sorted(map(graded_bscans, by_patient)) == [0, 0, 0, 8]
    assert list(map(graded_bscans, by_bscan)) == [2] * 4


def test_labels_can_be_hidden_by_name():
    (case,) = without_labels(simulated_cases(1, shape=(48, 32, 2)), hidden=["layers", "PED"])
    annotation = case.load()[1]
    assert not annotation.boundaries
    assert set(annotation.lesions) - {"drusen"} == case.graded_parts == {"IRF", "SRF", "SHRM"}

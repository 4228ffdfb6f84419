import json

import numpy as np
import pytest
from scipy.io import savemat

from monai_ext.cli import main
from monai_ext.data.curation import build_datalist, deal_folds
from monai_ext.data.datalist import Entry, check_splits, read_datalist, read_entries
from monai_ext.data.layouts import read_folder
from monai_ext.data.spreadsheet import read_spreadsheet
from monai_ext.errors import InputError
from monai_ext.geometry import Spacing
from monai_ext.io.boundary_files import read_boundaries
from monai_ext.io.label_maps import write_label_map
from monai_ext.layer_maps import layer_map
from monai_ext.schemes import BOUNDARY_NAMES, DUKE_BOUNDARIES, HCMS_BOUNDARIES, LabelScheme
from monai_ext.simulator.eye import simulate_eye

SCHEME = LabelScheme(["ILM", "BM"], {"fluid": ["ILM", "BM"]})
SCAN, TRUTH = simulate_eye(shape=(96, 40, 3), spacing=Spacing(7.0, 20.0, 200.0))
ROWS = np.stack([TRUTH.boundaries[name] for name in BOUNDARY_NAMES])
SHEET = """patient,scan,split,boundaries,mask_fluid,bscans,axial_um,lateral_um
007,scans/a/od.nii.gz,train,labels/a/od/boundaries.npz,labels/a/od/fluid.nii.gz,0 2,7.5,20
b,scans/b/od.nii.gz,validation,labels/b/od/boundaries.npz,,1-2,,
c,scans/c/od.nii.gz,,,,,,
"""


@pytest.fixture
def lab(tmp_path):
    """Three patients, of whom the last is ungraded."""
    for patient in "abc":
        (tmp_path / "scans" / patient).mkdir(parents=True)
        write_label_map(tmp_path / "scans" / patient / "od.nii.gz", SCAN.image, SCAN.geometry)
    for patient in "ab":
        labels = tmp_path / "labels" / patient / "od"
        labels.mkdir(parents=True)
        np.savez(labels / "boundaries.npz", names=BOUNDARY_NAMES, rows=ROWS.swapaxes(1, 2))
        write_label_map(labels / "fluid.nii.gz", np.uint8(TRUTH.lesions["IRF"].mask), SCAN.geometry)
    (tmp_path / "list.csv").write_text(SHEET)
    return tmp_path


def test_a_spreadsheet_becomes_a_list_that_moves_with_its_files(lab, tmp_path_factory):
    summary = build_datalist([lab / "list.csv"], lab / "datalist.json", scheme=SCHEME)
    assert {"3 scans of 3 patients", "  ILM: 4", "  fluid: 2"} <= set(summary.splitlines())
    moved = lab.rename(tmp_path_factory.mktemp("elsewhere") / "lab")
    graded, ungraded = read_datalist(moved / "datalist.json", split="train")
    scan, annotation = graded.load()
    assert (graded.patient, scan.geometry.spacing.axial_um) == ("007", 7.5)
    assert annotation.lesions["fluid"].graded.tolist() == [True, False, True]
    np.testing.assert_array_equal(annotation.boundaries["BM"], ROWS[-1] * [1, np.nan, 1])
    assert ungraded.load()[1].grading_of("fluid") is None


def test_a_folder_is_dealt_into_folds_by_patient(lab):
    build_datalist([lab], lab / "datalist.json", scheme=SCHEME, folds=2)
    held_out = [read_datalist(lab / "datalist.json", split="validation", fold=k) for k in (0, 1)]
    assert sorted(case.patient for (case,) in held_out) == ["a", "b"]
    assert len(read_datalist(lab / "datalist.json", split="train")) == 2
    with pytest.raises(InputError, match="exists already"):
        build_datalist([lab], lab / "datalist.json", scheme=SCHEME)


def test_folds_spread_each_lesion_evenly():
    entries = [Entry(patient=str(index // 2), scan=f"{index}.vol") for index in range(24)]
    deal_folds(entries, {str(n): {"PED"} if n % 4 == 0 else set() for n in range(12)}, 3)
    folds = {(int(entry.patient), entry.fold) for entry in entries}
    assert sorted(fold for _, fold in folds) == [0] * 4 + [1] * 4 + [2] * 4
    assert sorted(fold for patient, fold in folds if patient % 4 == 0) == [0, 1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + SHEET.replace("\n", "\r\n").replace("/", "\\"),
        SHEET.replace(",", ";").replace("7.5", "7,5"),
        SHEET.replace("\n", ",61,DME\n").replace("um,61,DME", "um,Age,Diagnosis"),
        "Graded in 2026,,\n\n" + SHEET + ",,,\n",
        SHEET.replace("patient,scan", "Patient, Scan ").replace("mask_fluid", "Mask Fluid"),
        SHEET.replace("0 2", '"0, 2"').replace("validation", "Val").replace(",,1", ",N/A,1"),
        SHEET.replace("bscans", "graded B-scans").replace("mask_fluid", "Fluid mask"),
        SHEET.replace("patient,scan", "Subject ID,File").replace("axial_um", "Axial (µm)"),
        SHEET.replace("od.nii.gz,,,,", "od.nii.gz,-,-,none,-").replace("7.5", "7.5 µm"),
    ],
)
def test_spreadsheets_as_people_save_them_read_alike(lab, text):
    (lab / "saved.csv").write_text(text, newline="")
    assert read_spreadsheet(lab / "saved.csv") == read_spreadsheet(lab / "list.csv")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mask_fluid", "msk_fluid", "line 1: unknown column 'msk_fluid'"),
        ("mask_fluid", "cysts", "line 1: unknown column 'cysts'"),
        ("bscans", "Schnitte", "unknown column 'Schnitte'; name it 'bscans'"),
        ("bscans", "slices read", "unknown column 'slices read'; name it 'bscans'"),
        ("bscans", "bscans_irf", "unknown column 'bscans_irf'"),
        ("split", "group", "unknown column 'group'; name it 'split'"),
        ("axial_um,lateral_um", "pixel size,", "unknown column 'pixel size'"),
        ("0 2", "-", "line 2: '-' could mean that all B-scans"),
        ("0 2", "n/a", "line 2: 'n/a' could mean that all B-scans"),
        ("\nb,", "\n7,", "'007' and '7' may be one"),
        ("bscans", "bscan", "line 1: unknown column 'bscan'"),
        ("7.5", "inf", "line 2: 'inf' is not a number"),
        ("1-2", "2-Jan", "line 3: '2-Jan' is not a list"),
        ("1-2", "1-3", "between 0 and 2"),
        ("validation", "holdout", "line 3: split"),
        ("\nb,", "\n007,", "one patient is in two splits"),
        ("b,scans/b", "b,scans/a", "one patient is in two splits"),
        ("labels/a/od/fluid.nii.gz", "scans/a/od.nii.gz", "which of them mark this class"),
        ("scans/c/od", "scans/c/os", r"os\.nii\.gz"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(lab, old, new, message):
    (lab / "list.csv").write_text(SHEET.replace(old, new))
    with pytest.raises(InputError, match=message):
        build_datalist([lab / "list.csv"], lab / "datalist.json", scheme=SCHEME)
    assert not (lab / "datalist.json").exists()


def test_none_grades_no_bscan(lab):
    (lab / "list.csv").write_text(SHEET.replace("0 2", "None"))
    annotation = read_spreadsheet(lab / "list.csv")[0].case().load()[1]
    assert not annotation.lesions["fluid"].graded.any()
    assert np.isnan(annotation.boundaries["BM"]).all()


def test_bscans_counted_from_one_are_noticed(lab):
    mask = np.zeros_like(SCAN.image)
    mask[40, 20, 1] = 1
    write_label_map(lab / "labels/a/od/fluid.nii.gz", mask, SCAN.geometry)
    (lab / "list.csv").write_text(SHEET.replace("0 2", "2"))
    with pytest.raises(InputError, match="count them from 0"):
        build_datalist([lab / "list.csv"], lab / "datalist.json", scheme=SCHEME)


def test_a_patient_spelt_in_two_cases_stays_in_one_fold(lab):
    rows = ["P01,scans/a/od.nii.gz", "p01 ,scans/b/od.nii.gz", "p02,scans/c/od.nii.gz"]
    lines = ["patient,scan,boundaries", *(f"{row},labels/a/od/boundaries.npz" for row in rows)]
    (lab / "list.csv").write_text("\n".join(lines))
    summary = build_datalist([lab / "list.csv"], lab / "datalist.json", scheme=SCHEME)
    first, second, third = read_entries(lab / "datalist.json")
    assert "3 scans of 2 patients" in summary
    assert first.fold == second.fold != third.fold
    second.patient, second.fold = "p01", third.fold
    with pytest.raises(InputError, match="one patient is in two splits or folds"):
        check_splits([first, second])


@pytest.mark.parametrize("classes", [["fluid"], ["irf", "SRF", "PED", "shrm", "Drusen"], []])
def test_dukes_layer_maps_and_either_kind_of_class_serve_a_finer_scheme(lab, classes):
    boundaries = [name for name in BOUNDARY_NAMES if name != "GCL/IPL"]
    five = ("IRF", "SRF", "PED", "SHRM", "drusen")
    scheme = LabelScheme(boundaries, dict.fromkeys(five, ("ILM", "BM")))
    rows = np.stack([TRUTH.boundaries[name] for name in DUKE_BOUNDARIES])
    for label in lab.glob("labels/*/od/*"):
        label.unlink()
    write_label_map(lab / "labels/a/od/boundaries.nii.gz", layer_map(rows, 96), SCAN.geometry)
    for name in classes:
        write_label_map(lab / f"labels/a/od/{name}.nii.gz", SCAN.image * 0, SCAN.geometry)
    summary = build_datalist([lab], lab / "datalist.json", scheme=scheme)
    assert "Without labels of their own: ELM, OB-RPE" in summary
    annotation = read_entries(lab / "datalist.json")[0].case().load()[1]
    assert set(annotation.lesions) == set(five if len(classes) == 5 else classes)
    assert tuple(annotation.boundaries) == DUKE_BOUNDARIES
    np.testing.assert_allclose(annotation.boundaries["IB-RPE"], rows[-2], atol=0.51)


def test_masks_of_which_none_is_in_the_scheme_are_refused(lab):
    (lab / "list.csv").write_text(SHEET.replace("mask_fluid", "mask_cysts"))
    with pytest.raises(InputError, match="nothing grades fluid"):
        build_datalist([lab / "list.csv"], lab / "datalist.json", scheme=SCHEME)


def test_labels_of_another_shape_or_without_a_scan_are_refused(lab):
    write_label_map(lab / "labels/a/od/fluid.nii.gz", SCAN.image[:50] * 0, SCAN.geometry)
    with pytest.raises(InputError, match=r"fluid\.nii\.gz"):
        build_datalist([lab], lab / "datalist.json", scheme=SCHEME)
    (lab / "labels/a/od/Fluid.png").touch()
    with pytest.raises(InputError, match="is the same label"):
        read_folder(lab)
    (lab / "labels/a/od").rename(lab / "labels/a/os")
    with pytest.raises(InputError, match="no scan has"):
        read_folder(lab)


def test_a_misspelt_key_in_a_list_is_refused(tmp_path):
    content = {"format_version": 1, "cases": [{"patient": 1, "scan": "a.vol", "lesion": {}}]}
    (tmp_path / "list.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"list\.json: cases\.0\.lesion"):
        read_datalist(tmp_path / "list.json", split="train")


def test_public_sets_are_recognised_as_distributed(tmp_path):
    for name in (
        "duke/2015_BOE_Chiu/Subject_07.mat",
        "hcms/vol/hc01_spectralis_macula_v1_s1_R.vol",
        "hcms/delineation/hc01_spectralis_macula_v1_s1_R.mat",
        "retouch/Cirrus/TRAIN001/oct.mhd",
        "retouch/Cirrus/TRAIN001/reference.mhd",
        "retouch/Test/TEST001/oct.mhd",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (duke,), (hcms,) = read_folder(tmp_path / "duke"), read_folder(tmp_path / "hcms")
    assert (duke.patient, duke.duke_grader) == ("duke-7", 1)
    assert (hcms.patient, hcms.boundaries.file.parent.name) == ("hcms-hc01", "delineation")
    graded, ungraded = read_folder(tmp_path / "retouch")
    assert {name: mask.values for name, mask in graded.lesions.items()} == {
        "IRF": [1],
        "SRF": [2],
        "PED": [3],
    }
    assert not ungraded.lesions


def test_both_hcms_formats_are_one_based(tmp_path):
    expected = np.arange(9.0)[:, None, None] * 5 + np.arange(40)[:, None] / 10 + np.arange(3)
    points = (expected + 1).transpose(1, 2, 0).copy()
    points[5, 1, 0] = 0
    cells = np.empty((3, 11), dtype=object)
    for bscan, column in np.ndindex(cells.shape):
        x = np.array([0, 13, 26, 39] if column not in (2, 10) else [], dtype=int)
        surface = min(column - (column > 2), 8)
        cells[bscan, column] = np.column_stack([x, expected[surface, x, bscan]]) + 1
    savemat(tmp_path / "dense.mat", {"bd_pts": points})
    savemat(tmp_path / "sparse.mat", {"control_pts": cells})
    dense, sparse = (read_boundaries(tmp_path / n, SCAN, ()) for n in ("dense.mat", "sparse.mat"))
    assert tuple(dense) == HCMS_BOUNDARIES
    np.testing.assert_allclose(list(sparse.values()), expected, atol=1e-4)
    expected[0, 5, 1] = np.nan
    np.testing.assert_allclose(list(dense.values()), expected, atol=1e-4)


def test_a_layer_map_gives_boundaries_to_half_a_pixel(tmp_path):
    write_label_map(tmp_path / "layers.nii.gz", layer_map(ROWS, 96), SCAN.geometry)
    boundaries = read_boundaries(tmp_path / "layers.nii.gz", SCAN, BOUNDARY_NAMES)
    np.testing.assert_allclose(list(boundaries.values()), ROWS, atol=0.51)


def test_a_practice_study_is_named_so_that_its_manifest_drafts_itself(tmp_path, monkeypatch):
    monkeypatch.setattr("monai_ext.data.practice.SHAPE", (96, 40, 3))
    monkeypatch.chdir(tmp_path)
    assert main(["simulate", "--study", "-o", "scans"]) == 0
    assert main(["manifest", "scans", "-o", "study.csv"]) == 0
    _, *rows = (tmp_path / "study.csv").read_text(encoding="utf-8-sig").splitlines()
    assert len(rows) == 8
    assert rows[5].split(",")[1:5] == ["P02", "week04", "2024-02-05", "L"]


def test_the_commands_turn_a_practice_set_into_a_list(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("monai_ext.data.practice.SHAPE", (96, 40, 3))
    assert main(["simulate", "-o", str(tmp_path), "--eyes", "3", "--graded", "2"]) == 0
    assert main(["datalist", str(tmp_path), "-o", str(tmp_path / "datalist.json")]) == 0
    printed = set(capsys.readouterr().out.splitlines())
    assert {"3 scans of 3 patients", "  ELM: 6", "  PED: 6", "  fluid: 6"} <= printed
    assert main(["simulate", "-o", str(tmp_path)]) == 1

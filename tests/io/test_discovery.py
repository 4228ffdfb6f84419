from pathlib import Path

import numpy as np
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage import data

from monai_ext.errors import InputError
from monai_ext.io.discovery import discover, find_scans
from monai_ext.io.naming import with_unique_names
from monai_ext.io.reading import read_scan
from monai_ext.io.source import ScanSource
from tests.io import oct_files as files
from tests.io.oct_files import codes, refusal, retina, write_folder, write_nifti

IMAGE = retina((48, 64, 12))


def names(*inputs):
    return [source.name for source in find_scans(inputs)]


@pytest.mark.parametrize("name", ["{}.png", "OD 2024-01-05 ({}).BMP", "{0}_1030{0}7.tif"])
def test_numbered_images_are_one_scan_in_natural_order(tmp_path, name):
    folder = write_folder(tmp_path / "eye.v2", IMAGE, name)
    assert names(folder) == names(tmp_path) == ["eye.v2"]
    scan = read_scan(folder)
    assert np.array_equal(scan.image, IMAGE)
    assert not codes(scan)


def test_the_working_directory_has_its_own_name(tmp_path, monkeypatch):
    monkeypatch.chdir(write_folder(tmp_path / "eye", IMAGE))
    assert names(".") == ["eye"]


def test_strays_and_localisers_are_left_out(tmp_path):
    write_folder(tmp_path, IMAGE)
    for name, size in (("bscan_0.png", (50, 50)), ("SLO.png", (64, 48)), ("logo.jpg", (9, 9))):
        Image.new("L", size).save(tmp_path / name)
    for name in ("Thumbs.db", "notes.txt", "._bscan_1.png", "export.xml", "README"):
        (tmp_path / name).write_text("<text/>")
    scan = read_scan(tmp_path)
    assert np.array_equal(scan.image, IMAGE)
    assert codes(scan) == {"images_skipped"}


def test_a_missing_image_is_reported_and_leaves_a_gap(tmp_path):
    write_folder(tmp_path, IMAGE, numbers=[10, 12, 16, 18])
    assert "1 of 5 B-scans are missing" in str(read_scan(tmp_path).geometry.flags[0])
    geometry = read_scan(tmp_path, spacing_um=(4, 12, 100)).geometry
    assert geometry.bscan_positions_um == (0, 100, 300, 400)


@pytest.mark.parametrize("kept_bytes", [0, 500])
def test_a_damaged_image_fails_its_volume_by_name(tmp_path, kept_bytes):
    damaged = write_folder(tmp_path, IMAGE) / "bscan_12.png"
    damaged.write_bytes(damaged.read_bytes()[:kept_bytes])
    assert "bscan_12.png" in refusal(tmp_path)


@pytest.mark.parametrize("name", [("od_{}.png", "os_{}.png"), ("v1_{}.png", "v2_{}.png")])
def test_two_volumes_in_one_folder_stay_apart(tmp_path, name):
    write_folder(tmp_path, IMAGE[..., :4], name[0])
    write_folder(tmp_path, IMAGE[..., 4:], name[1])
    first, second = find_scans([tmp_path])
    assert np.array_equal(read_scan(first).image, IMAGE[..., :4])
    assert np.array_equal(read_scan(second).image, IMAGE[..., 4:])


def test_images_that_are_not_a_count_or_are_named_singly_are_separate(tmp_path):
    write_folder(tmp_path / "a", IMAGE, "{}.png", ["left", "id_1042", "id_77310", "right"])
    assert names(tmp_path / "a") == ["id_1042", "id_77310", "left", "right"]
    write_folder(tmp_path / "b", IMAGE[..., :2])
    assert names(*sorted((tmp_path / "b").iterdir())) == ["bscan_1", "bscan_2"]


def test_numbered_stacks_are_separate_scans(tmp_path):
    for number in (2, 10):
        files.write_tiff(tmp_path / f"eye{number}.tif", IMAGE)
    assert names(tmp_path) == ["eye2", "eye10"]


def test_labels_results_and_companions_are_not_scans(tmp_path):
    for folder in ("TRAIN001", "TRAIN002", "out/oct", "labelsTr"):
        (tmp_path / folder).mkdir(parents=True)
    for case in ("TRAIN001", "TRAIN002"):
        files.write_metaimage(tmp_path / case / "oct.mhd", IMAGE)
        files.write_metaimage(tmp_path / case / "reference.mhd", IMAGE // 80)
    for name in ("out/oct/lesions", "out/oct/layers", "labelsTr/eye", "eye_mask"):
        write_nifti(tmp_path / f"{name}.nii.gz", IMAGE // 80)
    scipy.io.savemat(tmp_path / "hc01.mat", {"bd_pts": np.ones((3, 4))})
    (tmp_path / "P1_Macular Cube 512x128_OD_hidef.img").write_bytes(b"0")
    (tmp_path / "TRAIN001/loop").symlink_to(tmp_path)
    sources = find_scans([tmp_path])
    assert [source.name for source in sources] == ["oct_TRAIN001", "oct_TRAIN002"]
    assert [file.name for file in sources[0].files] == ["oct.mhd", "oct.raw"]
    assert "label map" in refusal(tmp_path / "TRAIN001/reference.mhd")


def test_bad_files_fail_alone(tmp_path):
    write_nifti(tmp_path / "good.nii", IMAGE)
    for name in ("a.dcm", "b.e2e", "c.mat", "d.nii.gz", "e.oct"):
        (tmp_path / name).write_bytes(b"broken")
    (tmp_path / "f.vol").symlink_to(tmp_path / "gone")
    *bad, good = find_scans([tmp_path])
    assert [source.name for source in bad] == ["a", "b", "c", "d", "e.oct", "f"]
    assert all(refusal(source).startswith(str(source.path)) for source in bad)
    assert np.array_equal(read_scan(good).image, IMAGE)


def test_nothing_to_read_is_an_error(tmp_path):
    with pytest.raises(InputError, match="holds no scan"):
        find_scans([tmp_path])
    with pytest.raises(InputError, match=r"gone\.nii: no such file"):
        read_scan(*find_scans([tmp_path / "gone.nii"]))


def test_a_scan_named_twice_is_found_once(tmp_path):
    path = write_nifti(tmp_path / "a.nii.gz", IMAGE)
    assert names(path, tmp_path, str(path)) == ["a"]


def test_clashing_names_are_qualified_and_others_stay(tmp_path):
    for name in ("Eye.nii", "eye.vol", "measurements.csv.nii", "other.nii"):
        (tmp_path / name).touch()
    assert names(tmp_path) == ["Eye_nii", "eye_vol", f"measurements.csv_{tmp_path.name}", "other"]


STEMS = st.sampled_from(
    ["a", "A", "a_x", "a_nii", "é", "e\u0301", "..", "measurements.CSV", "ü" * 120]
)
FILES = st.tuples(st.sampled_from(["x", "y", "z/x"]), STEMS, st.sampled_from([".nii", ".vol"]))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(FILES, unique=True, max_size=12))
def test_names_are_distinct_safe_and_independent_of_order(entries):
    sources = [ScanSource(stem, Path(folder, stem + end), ()) for folder, stem, end in entries]
    named = [source.name for source in with_unique_names(sources)]
    assert len({name.casefold() for name in named} - {"measurements.csv"}) == len(entries)
    assert all(name[0] != "." and len(name.encode()) < 240 for name in named)
    assert [source.name for source in with_unique_names(sources[::-1])] == named[::-1]


@pytest.fixture(scope="module")
def untidy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("untidy")
    write_folder(folder / "volume", IMAGE)
    Image.fromarray(IMAGE[..., 0]).resize((96, 96)).save(folder / "volume/line.png")
    Image.new("L", (9, 9)).save(folder / "volume/logo.png")
    for name in ("OCT and fundus.png", "posterior_seg.png", ".hidden.png"):
        Image.fromarray(IMAGE[..., 0]).save(folder / name)
    Image.fromarray(IMAGE[..., 0] // 80 * 100).save(folder / "eye_seg.png")
    Image.fromarray(data.retina()[::8, ::8]).save(folder / "fundus.png")
    write_nifti(folder / "anterior_and_posterior_seg.nii", IMAGE)
    files.write_metaimage(folder / "detached.mhd", IMAGE)
    for name in (
        "exam.opt",
        "masks/a.png",
        "Thumbs.db",
        "out/a/provenance.json",
        "out/a/lesions.nii.gz",
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def test_every_file_is_in_a_scan_or_passed_over_with_its_reason(untidy):
    scans, passed_over = discover([untidy])
    expected = ["anterior_and_posterior_seg", "detached", "OCT and fundus", "posterior_seg"]
    assert [source.name for source in scans] == [*expected, "volume", "line"]
    assert {path.name: reason.split(";")[0] for path, reason in passed_over} == {
        ".hidden.png": "is hidden",
        "exam.opt": "is of no known format",
        "eye_seg.png": "is named like a label map and shows no B-scan",
        "fundus.png": "is named like a fundus picture and shows no B-scan",
        "logo.png": "is unlike the B-scans beside it",
        "masks": "is named like a folder of label maps",
    }


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.permutations(["", "volume", ".hidden.png", "detached.mhd"]))
def test_the_order_of_the_inputs_changes_nothing(untidy, inputs):
    found, reference = (
        discover([untidy / name for name in order]) for order in (inputs, sorted(inputs))
    )
    assert set(found.scans) == set(reference.scans)
    assert set(found.passed_over) == set(reference.passed_over)
    assert untidy / ".hidden.png" not in dict(found.passed_over)


def test_real_folders(real_data):
    assert names(real_data / "native") == ["spectralis_circle", "spectralis_line", "topcon_cut"]
    folder = real_data / "cirrus-edema/images"
    assert len(names(folder)) == len(list(folder.iterdir()))

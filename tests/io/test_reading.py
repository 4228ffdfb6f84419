import re
import struct
from contextlib import suppress

import nibabel
import numpy as np
import pytest
from PIL import Image

from monai_ext.errors import InputError
from monai_ext.io.discovery import find_scans
from monai_ext.io.reading import read_scan
from tests.io import oct_files as files
from tests.io.oct_files import SPACING_UM, WRITERS, codes, refusal, retina

IMAGE = retina()


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_scan_under_any_name(tmp_path, name):
    folder = tmp_path / "Łódź é 1"
    folder.mkdir()
    scan = read_scan(WRITERS[name](folder / name, IMAGE).rename(folder / f"œil {name.upper()}"))
    np.testing.assert_array_equal(scan.image, IMAGE, strict=True)
    assert scan.image.transpose(2, 0, 1).flags.c_contiguous
    expected = (None,) * 3 if re.search("mat|tif|np", name) else SPACING_UM
    assert scan.geometry.spacing == pytest.approx(expected, abs=0.01)
    assert scan.geometry.spacing_origin == (
        expected[0] and ("nominal" if "e2e" in name else "file")
    )
    sided = re.search("vol|e2e|xml|dcm|fd", name)
    assert (scan.geometry.eye, scan.geometry.eye_origin) == (
        ("R", "file") if sided else (None,) * 2
    )
    assert "ller" not in repr(scan.geometry)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("share", [0, 0.01, 0.1, 0.5, 0.9])
@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_short_gives_one_line_and_prints_nothing(tmp_path, capfd, name, share):
    path = WRITERS[name](tmp_path / name, IMAGE)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert refusal(path).startswith(f"{path}: ")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", [*WRITERS, "a.png", "a.img", "a.mhd", "a.txt"])
def test_noise_under_a_known_name_gives_one_line(tmp_path, capfd, name):
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(5000))
    assert refusal(tmp_path / name).startswith(f"{tmp_path / name}: ")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["a.nii.gz", "zipped.mha", "a.nrrd", "a.mat", "a.npz"])
def test_damage_inside_compressed_pixels_is_noticed(tmp_path, name):
    path = WRITERS[name](tmp_path / name, IMAGE)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x10
    path.write_bytes(content)
    refusal(path)


@pytest.mark.parametrize("name", ["a.nii", "a.mha", "a.nrrd", "a.tif", "a.vol", "a.e2e", "a.dcm"])
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_header_is_read_or_refused(tmp_path, name):
    path = WRITERS[name](tmp_path / name, IMAGE)
    sound, random = path.read_bytes(), np.random.default_rng(0)
    for position in random.integers(0, 350, 10):
        path.write_bytes(sound[:position] + random.bytes(1) + sound[position + 1 :])
        with suppress(InputError):
            assert read_scan(path).image.dtype == np.uint8


@pytest.mark.parametrize("name", ["a.vol", "a.e2e", "a.xml", "a.fda", "a.fds", "a.npy", "a.npz"])
@pytest.mark.filterwarnings("ignore")
def test_damage_anywhere_is_read_or_refused(tmp_path, capfd, name):
    path = WRITERS[name](tmp_path / name, retina((12, 16, 3)))
    sound, random = np.fromfile(path, np.uint8), np.random.default_rng(0)
    for _ in range(40):
        damaged = sound.copy()
        damaged[random.choice(np.flatnonzero(sound), 3)] = random.choice([0, 1, 127, 255], 3)
        damaged.tofile(path)
        with suppress(InputError):
            scan = read_scan(path)
            assert scan.image.dtype == np.uint8
            assert all(rows.shape == scan.image.shape[1:] for rows in scan.device_rows.values())
    assert capfd.readouterr() == ("", "")


def test_a_wrong_compressed_size_in_a_metaimage_is_refused(tmp_path):
    path = WRITERS["zipped.mha"](tmp_path / "a.mha", IMAGE)
    path.write_bytes(
        path.read_bytes().replace(b"CompressedDataSize = ", b"CompressedDataSize = 9 ")
    )
    assert "cut short or damaged" in refusal(path)


HUGE = (1537, 2048, 1024)


@pytest.mark.parametrize(
    ("name", "sound", "huge"),
    [
        ("a.nii", struct.pack("<3h", 64, 48, 5), struct.pack("<3h", *HUGE)),
        ("a.mha", b"64 48 5", b"1537 2048 1024"),
        ("a.nrrd", b"48 64 5", b"1537 2048 1024"),
        ("plain.mat", struct.pack("<3i", 48, 64, 5), struct.pack("<3i", *HUGE)),
        ("a.vol", struct.pack("<3I", 64, 5, 48), struct.pack("<3I", *HUGE)),
        ("a.fda", struct.pack("<3I", 64, 48, 5), struct.pack("<3I", *HUGE)),
        ("a.fds", struct.pack("<4I", 64, 48, 16, 5), struct.pack("<4I", 1537, 2048, 16, 1024)),
        ("a.npy", b"(48, 64, 5), }       ", b"(1537, 2048, 1024), }"),
        ("a.tif", struct.pack("<HHII", 256, 4, 1, 64), struct.pack("<HHII", 256, 4, 1, 2**25)),
    ],
)
def test_a_header_above_the_limit_is_refused(tmp_path, name, sound, huge):
    path = WRITERS[name](tmp_path / name, IMAGE)
    path.write_bytes(path.read_bytes().replace(sound, huge))
    assert "above the limit of 1536×2048×1024" in refusal(path)


def test_dicom_and_cirrus_above_the_limit_are_refused(tmp_path):
    path = files.write_dicom(tmp_path / "a.dcm", IMAGE, NumberOfFrames=2**30)
    assert "above the limit" in refusal(path)
    (tmp_path / "Macular Cube 4096x4096.img").write_bytes(b"0")
    assert "above the limit" in refusal(tmp_path / "Macular Cube 4096x4096.img")


def test_only_dukes_own_layout_has_dukes_spacing(tmp_path):
    image = np.zeros((496, 768, 61), dtype=np.uint8)
    image[:40, :9] = 255
    scan = read_scan(files.write_mat(tmp_path / "duke.mat", image))
    assert np.array_equal(scan.image, image)
    assert scan.geometry.spacing == (3.87, 11.33, 123)
    assert (scan.geometry.spacing_origin, codes(scan)) == ("nominal", {"spacing_nominal"})
    other = read_scan(files.write_mat(tmp_path / "other.mat", image[..., :2]))
    assert other.geometry.spacing == (None, None, None)


def test_matlab_doubles_and_version_7_3(tmp_path):
    path = files.write_mat(tmp_path / "a.mat", IMAGE.astype(float))
    assert np.array_equal(read_scan(path).image, IMAGE)
    path.write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(400))
    assert "-v7" in refusal(path)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_an_image_in_any_mode_is_one_bscan(tmp_path, mode, suffix):
    Image.fromarray(IMAGE[..., 0]).convert(mode).save(tmp_path / f"a{suffix}", dpi=(2000, 2000))
    scan = read_scan(tmp_path / f"a{suffix}")
    assert np.array_equal(scan.image, IMAGE[..., :1])
    assert (scan.geometry.pattern, scan.geometry.spacing) == ("line", (None, None, None))


def test_a_picture_is_turned_as_viewers_show_it(tmp_path):
    orientation = Image.Exif()
    orientation[0x0112] = 3
    Image.fromarray(IMAGE[::-1, ::-1, 0]).save(tmp_path / "a.png", exif=orientation)
    assert np.array_equal(read_scan(tmp_path / "a.png").image, IMAGE[..., :1])


def test_a_photograph_is_refused_but_a_coloured_icon_is_not(tmp_path):
    pixels = np.repeat(IMAGE[..., :1], 3, axis=2)
    Image.fromarray((pixels * [1, 0.5, 0.2]).astype(np.uint8)).save(tmp_path / "photo.jpg")
    assert "photograph" in refusal(tmp_path / "photo.jpg")
    pixels[-8:, :8] = (0, 255, 255)
    Image.fromarray(pixels).save(tmp_path / "icon.png")
    assert np.array_equal(read_scan(tmp_path / "icon.png").image[:-8], IMAGE[:-8, :, :1])


def test_wide_float_scaled_and_colour_volumes_give_the_same_image(tmp_path):
    colour = np.repeat(IMAGE[..., None], 3, axis=3)
    scaled = nibabel.Nifti2Image(IMAGE / 255, np.eye(4), dtype=np.int16)
    scaled.to_filename(tmp_path / "scaled.nii")
    paths = [
        tmp_path / "scaled.nii",
        files.write_tiff(tmp_path / "wide.tif", IMAGE.astype(np.uint16) * 257),
        files.write_tiff(tmp_path / "double.tif", IMAGE / 255),
        files.write_tiff(tmp_path / "colour.tif", colour, photometric="rgb"),
        files.write_tiff(tmp_path / "negative.tif", ~IMAGE, photometric="miniswhite"),
        files.write_folder(tmp_path / "pngs", IMAGE.astype(np.uint16) * 256),
        files.write_metaimage(tmp_path / "oct.mhd", IMAGE.astype(np.uint16) * 257),
        files.write_metaimage(tmp_path / "int.mha", IMAGE.astype(np.int32)),
        files.write_metaimage(tmp_path / "double.mha", IMAGE / 255),
        files.write_nrrd(tmp_path / "colour.nrrd", np.moveaxis(colour, 3, 0)),
        files.write_nifti(tmp_path / "colour.nii", colour.view([(c, "u1") for c in "RGB"])[..., 0]),
        files.write_dicom(tmp_path / "twelve.dcm", IMAGE.astype(np.uint16) * 16, BitsStored=12),
        files.write_dicom(
            tmp_path / "negative.dcm", ~IMAGE, PhotometricInterpretation="MONOCHROME1"
        ),
    ]
    for path in paths:
        assert np.array_equal(read_scan(path).image, IMAGE), path.name


def test_a_header_without_its_pixel_file_names_it(tmp_path):
    path = files.write_metaimage(tmp_path / "oct.mhd", IMAGE)
    (tmp_path / "oct.raw").unlink()
    assert "oct.raw" in refusal(path)


def test_a_detached_nrrd_depends_on_its_pixel_file(tmp_path):
    header, pixels = files.write_nrrd(tmp_path / "a.nhdr", IMAGE).read_bytes().split(b"\n\n", 1)
    (tmp_path / "a.nhdr").write_bytes(header + b"\ndata file: \xc5\x93il 1.raw.gz\n")
    (tmp_path / "œil 1.raw.gz").write_bytes(pixels)
    (source,) = find_scans([tmp_path])
    assert [file.name for file in source.files] == ["a.nhdr", "œil 1.raw.gz"]
    assert np.array_equal(read_scan(source).image, IMAGE)


def test_the_users_eye_replaces_the_files_and_is_checked(tmp_path):
    path = files.write_vol(tmp_path / "a.vol", IMAGE)
    scan = read_scan(path, eye="os")
    assert (scan.geometry.eye, scan.geometry.eye_origin) == ("L", "user")
    assert codes(scan) == {"eye_overridden"}
    assert not codes(read_scan(path, eye="R"))
    assert "must be R or L" in refusal(path, eye="both")


def test_real_duke_and_cirrus_files(real_data):
    duke = read_scan(real_data / "duke-dme/Subject_06.mat")
    assert (duke.image.shape, duke.geometry.spacing_origin) == ((496, 768, 61), "nominal")
    for path in sorted((real_data / "cirrus-edema/images").iterdir())[::20]:
        assert read_scan(path).image.shape == (420, 630, 1)

import struct

import numpy as np
import pytest

from monai_ext.io.reading import read_scan
from tests.io.oct_files import codes, refusal
from tests.io.sample import FUNDUS, device_rows, retina
from tests.io.topcon_files import jpeg_2000, write_topcon

IMAGE = retina()


@pytest.mark.parametrize(
    ("mode", "depth", "pattern", "spacing_um"),
    [
        (0, 1, "line", (4, 12, None)),
        (1, 1, "circle", (4, None, None)),
        (3, 5, "radial", (4, 12, None)),
        (6, 5, "raster", (4, 12, 120)),
        (7, 5, "line", (4, 12, None)),
        (11, 5, "mixed", (4, 12, None)),
    ],
)
def test_only_a_horizontal_raster_has_a_superior_end(tmp_path, mode, depth, pattern, spacing_um):
    geometry = read_scan(write_topcon(tmp_path / "a.fda", IMAGE[..., :depth], mode)).geometry
    assert (geometry.pattern, geometry.spacing, geometry.first_bscan) == (pattern, spacing_um, None)
    assert geometry.fundus_aligned == (mode != 6)


def test_the_eye_and_a_scan_of_the_disc(tmp_path):
    scan = read_scan(write_topcon(tmp_path / "a.fda", IMAGE, eye=1, fixation=1))
    assert (scan.geometry.eye, codes(scan)) == ("L", {"optic_disc_scan"})


def test_what_a_file_lacks_stays_unknown(tmp_path):
    absent = {"PARAM_SCAN_04": None, "CAPTURE_INFO_02": None, "IMG_FUNDUS": bytes(179)}
    scan = read_scan(write_topcon(tmp_path / "a.fda", IMAGE, **absent))
    assert (scan.geometry.eye, any(scan.geometry.spacing), scan.fundus) == (None, False, None)
    path = write_topcon(tmp_path / "a.fda", IMAGE, IMG_JPEG=None, IMG_MOT_COMP_03=None)
    assert "no B-scans" in refusal(path)


def test_contours_in_the_order_of_the_bscans(tmp_path):
    image = retina((200, 64, 5))
    scan = read_scan(write_topcon(tmp_path / "a.fda", image, last_first=False))
    np.testing.assert_equal(scan.device_rows, device_rows(image.shape))


def test_the_infrared_picture_serves_without_a_photograph(tmp_path):
    chunks = {
        "IMG_FUNDUS": None,
        "IMG_TRC_02": struct.pack("<4IB", 32, 24, 8, 2, 1) + 2 * jpeg_2000(FUNDUS),
        "REGIST_INFO": bytes(57) + struct.pack("<4I", 6, 2, 26, 22),
    }
    fundus = read_scan(write_topcon(tmp_path / "a.fda", IMAGE, **chunks)).fundus
    assert np.array_equal(fundus.pixels, FUNDUS)
    assert fundus.lines[[0, -1]].tolist() == [[[6, 4], [26, 4]], [[6, 20], [26, 20]]]


def test_a_real_file(real_data):
    scan = read_scan(real_data / "native/topcon_cut.fda")
    assert (scan.image.shape, scan.geometry.eye) == ((650, 512, 1), "L")
    assert scan.geometry.spacing == pytest.approx((3.5, 11.72, None), abs=0.01)
    ilm, columns = scan.device_rows["ILM"][:, 0].astype(int), np.arange(512)
    assert scan.image[ilm + 3, columns].mean() > 3 * scan.image[ilm - 3, columns].mean()

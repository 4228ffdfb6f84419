import subprocess
import sys

import pytest

from monai_ext.errors import InputError
from monai_ext.io.inspection import inspect
from tests.io.oct_files import write_e2e, write_tiff
from tests.io.sample import retina


def test_scans_failures_and_other_files_are_all_listed(tmp_path):
    write_e2e(tmp_path / "a.e2e", (retina(), "L"))
    write_tiff(tmp_path / "b.tif", retina()[..., :1])
    (tmp_path / "c.vol").write_bytes(b"HSF")
    (tmp_path / "notes.txt").touch()
    lines = []
    with pytest.raises(InputError, match="1 of 3 scans"):
        inspect([tmp_path], lines.append)
    assert lines[:7] == [
        "a",
        f"  source   {tmp_path / 'a.e2e'} (Spectralis .e2e)",
        "  size     48 rows, 64 A-scans, 5 B-scans",
        "  pattern  raster, first B-scan inferior",
        "  spacing  axial 4 µm, lateral 12 µm, B-scan 120 µm (nominal)",
        "  eye      left (from the file)",
        "  device's ILM, BM, fundus picture",
    ]
    listing = "\n".join(lines)
    for expected in "spacing  unknown", "eye      unknown", "cut short", "notes.txt is of no known":
        assert expected in listing
    assert "ller" not in listing
    assert lines[-1] == "2 readable, 1 failed, 1 passed over"


def test_a_folder_without_scans_is_an_error(tmp_path):
    with pytest.raises(InputError, match="no scan"):
        inspect([tmp_path], [].append)


def test_pytorch_is_not_loaded(tmp_path):
    path = write_e2e(tmp_path / "a.e2e", (retina(), "L"))
    script = (
        "import sys; from monai_ext.io.inspection import inspect;"
        "inspect(sys.argv[1:]); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True, capture_output=True)

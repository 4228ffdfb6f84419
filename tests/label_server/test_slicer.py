"""Import, an edit and export with 3D Slicer's own libraries and the plug-in's client.

Opt-in: RETINASEG_TEST_SLICER is a Python interpreter that has ``slicer-core`` and ``requests``.
"""

import os
import subprocess
from importlib.metadata import files
from pathlib import Path

import nibabel
import numpy as np
import pytest

from monai_ext.geometry import Spacing
from monai_ext.io.reading import read_scan
from monai_ext.simulator.eye import simulate_eye
from tests.io import oct_files

SLICER = os.environ.get("RETINASEG_TEST_SLICER")
pytestmark = pytest.mark.skipif(not SLICER, reason="set RETINASEG_TEST_SLICER to test in Slicer")

WRITERS = {
    **{f"{kind}.{kind}": oct_files.WRITERS[f"a.{kind}"] for kind in ("dcm", "e2e", "vol", "tif")},
    **{f"{kind}.{kind}": oct_files.WRITERS[f"a.{kind}"] for kind in ("nii", "mha", "nrrd")},
    "sideways.nii": lambda path, image: oct_files.write_nifti(path, image, (2, 0, 1)),
}


def test_every_format_is_shown_upright_and_its_edit_is_kept(serving, tmp_path):
    image = simulate_eye(shape=(248, 128, 3), spacing=Spacing(*oct_files.SPACING_UM)).scan.image
    (tmp_path / "studies").mkdir()
    paths = [write(tmp_path / "studies" / name, image) for name, write in WRITERS.items()]
    plugin_client = next(f for f in files("monailabel") if f.match("MONAILabelLib/client.py"))
    session = Path(__file__).with_name("slicer_session.py")
    with serving(tmp_path) as server:
        command = [SLICER, session, plugin_client.locate().parent, server.url, tmp_path]
        subprocess.run(command, check=True)

    for path in paths:
        scan, seen = read_scan(path), np.load(tmp_path / f"{path.stem}.npz")
        rows, ascans = ((np.arange(200) + 0.5) * length // 200 for length in image.shape[:2])
        expected = scan.image[np.ix_(rows.astype(int), ascans.astype(int), [1])][..., 0]
        assert (seen["view"] == expected).mean() > 0.9, path.name
        for size_mm, step_um, count in zip(
            seen["size_mm"], scan.geometry.spacing, image.shape, strict=False
        ):
            assert (
                size_mm == pytest.approx(count * step_um / 1000) if step_um else 0.5 < size_mm < 7
            )
        assert seen["proposal"].max() > 9, "the model found no lesion for fluid_3d to replace"
        assert (seen["saved"] != seen["proposal"]).sum(axis=(1, 2)).tolist() == [0, 60, 0]
        (kept,) = tmp_path.glob(f"studies-labels/labels/{path.name}-*/0002/label.nii.gz")
        np.testing.assert_array_equal(np.asarray(nibabel.load(kept).dataobj).T, seen["saved"])

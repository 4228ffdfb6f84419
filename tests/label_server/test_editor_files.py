from itertools import permutations

import numpy as np
import pytest

from monai_ext.io.label_maps import write_label_map
from monai_ext.io.reading import read_scan
from tests.io import oct_files as files

nrrd = pytest.importorskip("nrrd")

from monai_ext.label_server.editor_files import read_from_editor, write_for_editor  # noqa: E402

# As many rows as A-scans, so that no shape gives a transposition away.
IMAGE = files.retina((64, 64, 5))
WRITERS = {
    **files.WRITERS,
    **{
        f"axes{''.join(map(str, axes))}.nii": lambda path, image, axes=axes: files.write_nifti(
            path, image, axes
        )
        for axes in permutations(range(3))
    },
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_is_upright_and_in_proportion(tmp_path, name):
    scan = read_scan(WRITERS[name](tmp_path / name, IMAGE))
    write_for_editor(tmp_path / "shown.nrrd", scan.image, scan)
    voxels, header = nrrd.read(str(tmp_path / "shown.nrrd"))
    steps_um = 1000 * header["space directions"]
    # An axial view has the patient's left at its right, and posterior at its bottom.
    ascan, row, bscan = np.abs(steps_um).argmax(axis=0)
    np.testing.assert_array_equal(voxels.transpose(row, ascan, bscan), scan.image)
    shown_um = steps_um[row, 1], steps_um[ascan, 0]
    for shown, known in zip(shown_um, scan.geometry.spacing, strict=False):
        assert shown == pytest.approx(known) if known else 3 < shown < 100

    labels = scan.image // 64
    write_for_editor(tmp_path / "edited.nii.gz", labels, scan)
    write_label_map(tmp_path / "result.nii.gz", labels, scan.geometry)
    for upload in ("edited.nii.gz", "result.nii.gz"):
        np.testing.assert_array_equal(read_from_editor(tmp_path / upload, scan), labels)


def test_an_upright_source_keeps_its_place(tmp_path):
    scan = read_scan(files.write_metaimage(tmp_path / "a.mha", IMAGE))
    write_for_editor(tmp_path / "shown.nrrd", scan.image, scan)
    assert nrrd.read_header(str(tmp_path / "shown.nrrd"))["space origin"].tolist() == [1, -2, 3]

from itertools import permutations

import nibabel
import numpy as np
import pytest
from PIL import Image

from monai_ext.errors import InputError
from monai_ext.geometry import Geometry, Spacing
from monai_ext.io.label_maps import read_label_map, write_label_map
from monai_ext.io.reading import read_scan
from tests.io import oct_files as files
from tests.io.oct_files import SPACING_UM, retina

IMAGE = retina()
LABELS = IMAGE // 80
GEOMETRY = Geometry(Spacing(*SPACING_UM), "file")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lesions.nii.gz"


@pytest.mark.parametrize("axes", [*permutations(range(3)), (0, 1), (1, 0)])
@pytest.mark.parametrize(("steps", "unit"), [((0.004, 0.012, 0.12), "mm"), (SPACING_UM, "micron")])
def test_labels_overlay_a_nifti_source(tmp_path, path, axes, steps, unit):
    image = IMAGE if len(axes) == 3 else IMAGE[..., 0]
    source = nibabel.load(files.write_nifti(tmp_path / "a.nii", image, axes, steps, unit))
    scan = read_scan(tmp_path / "a.nii")
    write_label_map(path, scan.image // 80, scan.geometry)
    written = nibabel.load(path)
    np.testing.assert_array_equal(written.dataobj, np.asarray(source.dataobj) // 80, strict=True)
    np.testing.assert_allclose(written.affine, source.affine)
    assert written.header.get_xyzt_units()[0] == unit
    labels = read_label_map(path, scan.geometry)
    assert np.array_equal(labels, scan.image // 80)
    assert labels.transpose(2, 0, 1).flags.c_contiguous


def test_labels_overlay_oblique_nrrd_and_metaimage_sources(tmp_path, path):
    affine = np.array(
        [[0, 0.072, -0.0096, 5], [0.004, 0, 0, 6], [0, 0.096, 0.0072, 7], [0, 0, 0, 1]]
    )
    nrrd = files.write_nrrd(tmp_path / "a.nrrd", IMAGE.transpose(0, 2, 1), affine)
    in_ras = [[-0.004, 0, 0, -1], [0, -0.12, 0, 2], [0, 0, 0.012, 3], [0, 0, 0, 1]]
    metaimage = files.write_metaimage(tmp_path / "a.mha", IMAGE, (0, 2, 1))
    for source, expected in ((nrrd, affine), (metaimage, in_ras)):
        write_label_map(path, LABELS, read_scan(source).geometry)
        assert np.array_equal(nibabel.load(path).dataobj, LABELS.transpose(0, 2, 1))
        np.testing.assert_allclose(nibabel.load(path).get_qform(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("spacing", "zooms", "unit"),
    [
        (SPACING_UM, (0.012, 0.004, 0.12), "mm"),
        ((4, None, None), (1, 0.004, 1), "unknown"),
        ((None, None, None), (1, 1, 1), "unknown"),
    ],
)
@pytest.mark.parametrize("depth", [1, 5])
def test_other_labels_are_ascan_row_bscan_and_claim_no_unknown(path, depth, spacing, zooms, unit):
    write_label_map(path, LABELS[..., :depth], Geometry(Spacing(*spacing)))
    written = nibabel.load(path)
    assert np.array_equal(written.dataobj, LABELS[..., :depth].transpose(1, 0, 2))
    assert written.header.get_zooms() == pytest.approx(zooms)
    assert written.header.get_xyzt_units()[0] == unit


def test_a_placeholder_millimetre_is_not_passed_on(tmp_path, path):
    scan = read_scan(files.write_nifti(tmp_path / "a.nii", IMAGE, steps=(1, 1, 1)))
    write_label_map(path, LABELS, scan.geometry)
    assert nibabel.load(path).header.get_xyzt_units()[0] == "unknown"


def test_the_same_labels_give_the_same_bytes(tmp_path, path):
    write_label_map(path, LABELS, GEOMETRY)
    write_label_map(tmp_path / "again.nii.gz", np.asfortranarray(LABELS), GEOMETRY)
    assert path.read_bytes() == (tmp_path / "again.nii.gz").read_bytes()


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, -1, 1), (1, -1, -1)])
def test_labels_that_an_editor_turned_and_saved_again_come_back(tmp_path, path, order, signs):
    write_label_map(path, LABELS, GEOMETRY)
    turned = nibabel.load(path).as_reoriented(np.column_stack([order, signs]))
    voxels = np.asarray(turned.dataobj)
    nibabel.Nifti1Image(voxels.astype(np.float32), turned.affine).to_filename(path)
    for saved in (path, files.write_nrrd(tmp_path / "a.seg.nrrd", voxels, turned.affine)):
        np.testing.assert_array_equal(read_label_map(saved, GEOMETRY), LABELS, strict=True)


def test_labels_that_lost_their_placement_are_taken_as_they_are(tmp_path):
    path = files.write_metaimage(tmp_path / "reference.mhd", LABELS.astype(np.uint16))
    assert np.array_equal(read_label_map(path, GEOMETRY), LABELS)


@pytest.mark.parametrize("mode", ["L", "P", "RGB"])
def test_a_png_mask_gives_its_values(tmp_path, mode):
    mask = Image.fromarray(LABELS[..., 0]).convert(mode)
    if mode == "P":
        mask.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0, 0, 0, 255])
    mask.save(tmp_path / "mask.png")
    assert np.array_equal(read_label_map(tmp_path / "mask.png", Geometry()), LABELS[..., :1])


def test_what_is_no_label_map_is_refused(tmp_path):
    Image.new("RGB", (6, 4), "red").save(tmp_path / "red.png")
    for path, cause in [
        (tmp_path / "red.png", "in colour"),
        (tmp_path / "gone.nii.gz", "check its path"),
        (files.write_nifti(tmp_path / "soft.nii", LABELS / 2), "whole numbers"),
        (files.write_nifti(tmp_path / "wide.nii", LABELS * np.int16(200)), "whole numbers"),
        (files.write_nrrd(tmp_path / "a.seg.nrrd", np.stack([LABELS] * 2)), "overlapping"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_label_map(path, GEOMETRY)

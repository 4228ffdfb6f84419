from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch
from monai.data import decollate_batch, list_data_collate
from monai.transforms import Flip, LoadImage, LoadImaged, Resize, SaveImage
from PIL import Image

from monai_ext.errors import InputError
from monai_ext.geometry import Geometry
from monai_ext.io import OCTReader
from monai_ext.io.discovery import find_scans
from monai_ext.io.reading import read_scan
from monai_ext.scan_tensor import geometry_of, scan_to_tensor
from tests.io import oct_files as files
from tests.io.oct_files import WRITERS, retina

IMAGE = retina()
LOAD = LoadImaged("image", reader="monai_ext.io.OCTReader", ensure_channel_first=True)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_loads_channel_first_with_its_geometry(tmp_path, name):
    path = WRITERS[name](tmp_path / name, IMAGE)
    scan, loaded = read_scan(path), LOAD({"image": path})
    image = decollate_batch(list_data_collate([loaded, loaded]))[1]["image"]
    assert np.array_equal(image, scan.image[None])
    assert replace(geometry_of(image), grid=None) == replace(scan.geometry, grid=None)
    assert torch.equal(image.affine, scan_to_tensor(scan).affine)
    if all(scan.geometry.spacing):
        assert np.allclose(image.pixdim * 1000, scan.geometry.spacing)
    assert OCTReader().verify_suffix([path, tmp_path])


def test_a_saved_image_overlays_its_source(tmp_path):
    path = files.write_nifti(tmp_path / "a.nii", IMAGE, axes=(2, 0, 1))
    save = SaveImage(tmp_path, separate_folder=False, print_log=False)
    save(LOAD({"image": path})["image"])
    source, saved = (
        nibabel.as_closest_canonical(nibabel.load(p)) for p in (path, tmp_path / "a_trans.nii.gz")
    )
    assert np.array_equal(source.dataobj, saved.dataobj)
    assert np.allclose(source.affine, saved.affine)


def test_the_spacing_follows_a_stock_resize_and_a_flip_is_refused(tmp_path):
    image = LOAD({"image": files.write_vol(tmp_path / "a.vol", IMAGE)})["image"]
    assert geometry_of(Resize((24, 16, 5))(image)).spacing == pytest.approx((8, 48, 120))
    with pytest.raises(InputError, match="flipped"):
        geometry_of(Flip(0)(image))
    assert geometry_of(torch.zeros(1, 4, 4, 1)) == Geometry()


def test_a_refused_file_is_not_loaded_by_a_stock_reader_instead(tmp_path):
    Image.new("RGB", (64, 48), "orange").save(tmp_path / "photo.png")
    with pytest.raises(InputError, match=r"photo\.png"):
        LOAD({"image": tmp_path / "photo.png"})


def test_one_series_of_a_file_and_the_users_facts(tmp_path):
    path = files.write_xml(tmp_path / "a.xml", (IMAGE, "R"), (IMAGE[:40], ""))
    image = LoadImage(OCTReader(eye="L"), expanduser=False)(find_scans([path])[1])
    assert (image.shape, geometry_of(image).eye) == ((40, 64, 5), "L")

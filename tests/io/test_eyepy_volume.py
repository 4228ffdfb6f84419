from dataclasses import replace

import eyepy
import numpy as np
import pytest
from scipy.ndimage import center_of_mass

from monai_ext.geometry import Geometry, Spacing
from monai_ext.io.eyepy_volume import eyepy_volume
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Scan, Segmentation
from tests.io.oct_files import retina

SCHEME = LabelScheme(("ILM", "BM"), {"IRF": ("ILM", "BM"), "SRF": ("ILM", "BM")})
# A field of 7.2 by 4 mm, which eyepy on its own would stretch to a square.
GEOMETRY = Geometry(Spacing(10.0, 60.0, 200.0), eye="R")


def convert(geometry, depth=21):
    """SRF lies 1 mm from the centre towards the last A-scan, and IRF towards the first B-scan."""
    image = retina((40, 121, depth))
    lesions = np.zeros_like(image)
    lesions[10:20, 74:81, 9:12], lesions[10:15, 57:64, 4:7] = 2, 1
    rows = np.float32([5, 30])[:, None, None] + np.zeros((121, 1)) + np.arange(depth) / 4
    valid = np.ones((121, depth), dtype=bool)
    valid[0, 0] = False
    return image, eyepy_volume(Scan(image, geometry), Segmentation(SCHEME, lesions, rows), valid)


@pytest.mark.parametrize(
    ("first", "index", "down_mm", "eye", "laterality"),
    [("inferior", 0, 1, "R", "OD"), ("superior", -1, -1, "L", "OS")],
)
def test_eyepy_finds_each_lesion_in_its_place_with_its_volume(
    first, index, down_mm, eye, laterality
):
    image, volume = convert(replace(GEOMETRY, first_bscan=first, eye=eye))
    assert volume.laterality == laterality
    np.testing.assert_array_equal(volume[index].data, image[..., 0])
    np.testing.assert_array_equal(volume.layers["BM"].data[index, :2], [np.nan, 30])
    for name, place_mm, voxels in (("IRF", (down_mm, 0), 105), ("SRF", (0, 1.02), 210)):
        lesion = volume.volume_maps[name]
        from_centre = np.subtract(center_of_mass(lesion.enface), 60) * volume.localizer.scale_x
        np.testing.assert_allclose(from_centre, place_mm, atol=0.06)  # One fundus pixel.
        lesion.radii, lesion.n_sectors, lesion.offsets = (3,), (1,), (0,)
        (in_grid,) = (size for key, size in lesion.quantification.items() if "Radius" in key)
        assert in_grid == pytest.approx(voxels * 0.01 * 0.06 * 0.2, rel=0.02)


@pytest.mark.parametrize(
    ("spacing", "depth", "unit"),
    [(Spacing(10.0, 60.0), 1, "mm"), (Spacing(10.0, 60.0), 21, "pixel"), (Spacing(), 21, "pixel")],
)
def test_what_is_unknown_stays_so_through_eyepys_own_file(tmp_path, spacing, depth, unit):
    convert(Geometry(spacing), depth)[1].save(tmp_path / "result.eye")
    volume = eyepy.EyeVolume.load(tmp_path / "result.eye")
    assert (volume.shape, volume.scale_unit, volume.laterality) == ((depth, 40, 121), unit, None)
    assert (list(volume.layers), list(volume.volume_maps)) == (["ILM", "BM"], ["IRF", "SRF"])

import numpy as np
import pytest
import torch

from monai_ext.geometry import Geometry, Spacing
from monai_ext.schemes import LabelScheme
from monai_ext.transforms.working_grid import Prediction, ToSourceGridd, ToWorkingGrid
from monai_ext.volume import Scan

GEOMETRY = Geometry(Spacing(4.0, 10.0, 100.0))


def banded_image():
    image = np.random.default_rng(0).integers(10, 30, (120, 80, 2)).astype(np.uint8)
    image[50:70] += 90
    return image


def test_the_working_grid_follows_the_spacing_or_else_the_usual_field():
    assert ToWorkingGrid((8, 20))(Scan(banded_image(), GEOMETRY)).shape == (2, 60, 40)
    assert ToWorkingGrid((8, 20))(Scan(banded_image())).shape == (2, 240, 300)


def test_a_cropped_scan_without_spacing_is_not_magnified_to_the_usual_depth():
    _, height, _ = ToWorkingGrid((8, 20))(Scan(banded_image()[35:85])).shape
    assert 70 < height < 130


def test_white_and_black_wedges_give_the_same_image():
    rows, columns = np.ogrid[:120, :80]
    wedges = ((rows < columns / 8) | (rows > 110 + columns / 4) | (columns > 76))[..., None]
    white, black = (
        ToWorkingGrid((4, 20))(Scan(np.where(wedges, np.uint8(level), banded_image()), GEOMETRY))
        for level in (255, 0)
    )
    assert white.equal(black)


def test_brightness_and_contrast_are_normalised_away():
    dim, bright = (
        ToWorkingGrid((4, 10))(Scan(image, GEOMETRY)).int()
        for image in (banded_image(), banded_image() * 2 + 9)
    )
    assert (dim - bright).abs().max() <= 1


@pytest.mark.parametrize("height", [30, 60, 171])
def test_predictions_return_ordered_and_confined_on_the_source_grid(height):
    scheme = LabelScheme(["ILM", "IS/OS", "BM"], {"IRF": ["ILM", "IS/OS"]})
    rows = torch.tensor([19.5, 45.0, 39.5]).view(1, 3, 1).expand(2, 3, 10)
    data = {
        "scan": Scan(np.zeros((height, 25, 2), np.uint8)),
        "pred": Prediction(torch.ones(2, 1, 60, 10), rows, torch.ones_like(rows)),
    }
    result = ToSourceGridd(scheme)(data)["segmentation"]
    expected = np.array([1, 2, 2]) * height / 3 - 0.5
    np.testing.assert_allclose(result.rows[:, 7, 1], expected, atol=1e-4)
    np.testing.assert_allclose(result.uncertainty_rows, height / 60, rtol=1e-5)
    assert np.flatnonzero(result.lesions[:, 7, 1]).tolist() == [
        *range(height // 3, 2 * height // 3)
    ]

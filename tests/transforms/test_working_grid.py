import numpy as np
import pytest
import torch
from monai.transforms import Flip, NormalizeIntensity, ResampleToMatchd, Resize

from monai_ext.errors import InputError
from monai_ext.geometry import Geometry, Spacing
from monai_ext.scan_tensor import scan_to_tensor
from monai_ext.schemes import LabelScheme
from monai_ext.simulator.eye import simulate_eye
from monai_ext.transforms.predictions import ToSourceGridd, to_segmentation
from monai_ext.transforms.working_grid import (
    ToWorkingGrid,
    ToWorkingGridd,
    likely_field_um,
    resize_bscans,
)
from monai_ext.volume import Scan

GEOMETRY = Geometry(Spacing(4.0, 10.0, 100.0))


def banded_image():
    image = np.random.default_rng(0).integers(10, 30, (120, 80, 2)).astype(np.uint8)
    image[50:70] += 90
    return image


def test_the_working_grid_follows_the_spacing_or_else_the_usual_field():
    assert ToWorkingGrid((8, 20)).resample(Scan(banded_image(), GEOMETRY)).shape == (2, 60, 40)
    assert ToWorkingGrid((8, 20)).resample(Scan(banded_image())).shape == (2, 240, 300)


def test_a_cropped_scan_without_spacing_is_not_magnified_to_the_usual_depth():
    _, height, _ = ToWorkingGrid((8, 20)).resample(Scan(banded_image()[35:85])).shape
    assert 70 < height < 130


@pytest.mark.parametrize("level", [0, 255])
def test_padding_does_not_rescale_a_scan_without_spacing(level):
    image = simulate_eye(shape=(300, 400, 1)).scan.image
    padded = np.pad(image, ((90, 40), (100, 60), (0, 0)), constant_values=level)
    steps = [np.divide(likely_field_um(one), one.shape[:2]) for one in (image, padded)]
    np.testing.assert_allclose(*steps, rtol=0.04)


def test_brightness_and_contrast_are_normalised_away():
    dim, bright = (
        ToWorkingGrid((4, 10)).resample(Scan(image, GEOMETRY)).astype(int)
        for image in (banded_image(), banded_image() * 2 + 9)
    )
    assert abs(dim - bright).max() <= 1


@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.float, lambda image: image / 255])
def test_both_usual_scales_give_one_image_from_0_to_1(convert):
    scan = Scan(banded_image(), GEOMETRY)
    image = ToWorkingGrid((8, 20))(convert(scan_to_tensor(scan)))
    expected = ToWorkingGrid((8, 20)).resample(scan).transpose(1, 2, 0) / 255
    np.testing.assert_allclose(image[0], expected, atol=1e-7)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda image: image[0], "expected the shape"),
        (lambda image: image * 200.0, "from 0 to 255 or from 0 to 1"),
        (lambda image: image * torch.nan, "not from nan"),
        (NormalizeIntensity(), "from 0 to 255 or from 0 to 1"),
        (Flip(0), "flipped"),
    ],
)
def test_unfit_images_are_refused(spoil, message):
    with pytest.raises(InputError, match=message):
        ToWorkingGrid((8, 20))(spoil(scan_to_tensor(Scan(banded_image(), GEOMETRY))))


@pytest.mark.parametrize(
    ("shape", "spacing"),
    [((160, 160, 64), (50, 250)), ((780, 780, 1), (50, 50)), ((8, 8, 2000), ())],
)
def test_a_small_scan_cannot_become_a_huge_working_image(shape, spacing):
    scan = Scan(np.zeros(shape, np.uint8), Geometry(Spacing(*spacing)))
    with pytest.raises(InputError, match="check the spacing"):
        ToWorkingGrid((3.87, 22.66)).resample(scan)


def test_monai_resamples_a_label_onto_the_working_grid():
    image = scan_to_tensor(Scan(banded_image(), GEOMETRY))
    data = ToWorkingGridd("image", (8, 20))({"image": image, "label": image > 60})
    label = ResampleToMatchd("label", "image", mode="nearest")(data)["label"]
    assert label.shape == data["image"].shape
    assert np.flatnonzero(label[0, :, 7, 1]).tolist() == [*range(25, 35)]


def restore(image, scheme):
    rows = torch.tensor([19.5, 45.0, 39.5]).view(3, 1, 1).expand(3, 10, 2)
    lesions = torch.tensor([0.0, 1.0]).view(2, 1, 1, 1).expand(2, 60, 10, 2)
    data = {"image": image, "pred": lesions, "pred_rows": rows, "pred_spread": rows * 0 + 1}
    return ToSourceGridd("pred", scheme)(data)


@pytest.mark.parametrize("height", [30, 60, 171])
def test_predictions_return_ordered_and_confined_on_the_source_grid(height):
    scheme = LabelScheme(["ILM", "IS/OS", "BM"], {"IRF": ["ILM", "IS/OS"]})
    source = scan_to_tensor(Scan(np.zeros((height, 25, 2), np.uint8), GEOMETRY))
    image = Resize((60, 10, 2))(ToWorkingGrid((4, 10))(source))
    data = restore(image, scheme)
    assert data["pred"].affine.equal(source.affine)
    assert data["pred"][0, :, 7, 1].tolist() == np.repeat([0, 4, 3], height // 3).tolist()
    result = to_segmentation(data, scheme)
    expected = np.array([1, 2, 2]) * height / 3 - 0.5
    np.testing.assert_allclose(result.rows[:, 7, 1], expected, atol=1e-4)
    np.testing.assert_allclose(result.uncertainty_rows, height / 60, rtol=1e-5)
    assert result.lesions[:, 7, 1].tolist() == np.repeat([0, 1, 0], height // 3).tolist()
    with pytest.raises(InputError, match="cannot be put back"):
        restore(Flip(1)(image), scheme)


@pytest.mark.parametrize("size", [(60, 40), (131, 97), (23, 17), (200, 11), (1, 1)])
def test_lesions_are_those_of_the_whole_resized_planes(size):
    image = Resize((60, 40, 3))(
        ToWorkingGrid((4, 10))(scan_to_tensor(Scan(np.zeros((*size, 3), np.uint8), GEOMETRY)))
    )
    noise = torch.rand(3, 2, 9, 7, generator=torch.Generator().manual_seed(0))
    chances = resize_bscans(noise**4, (60, 40))
    chances[0, 0, 0, 0] = chances[1, 1, -1, -1] = chances[2, 0, 30, 20] = 1
    pred = torch.cat([1 - chances.sum(dim=1, keepdim=True), chances], dim=1).movedim(0, -1)
    scheme = LabelScheme([], {"IRF": [], "SRF": []})
    labels = ToSourceGridd("pred", scheme)({"image": image, "pred": pred})["pred"]
    expected = ((resize_bscans(chances, size) > 0.5) * torch.tensor([1, 2])[:, None, None]).amax(1)
    np.testing.assert_array_equal(labels[0], expected.movedim(0, -1))

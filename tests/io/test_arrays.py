import numpy as np
import pytest
import torch
from PIL import Image

from monai_ext.errors import InputError
from monai_ext.io.arrays import scan_from_array
from monai_ext.scan_tensor import scan_to_tensor
from monai_ext.simulator.eye import simulate_eye

SCAN = simulate_eye(shape=(120, 80, 5)).scan


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.int64),
        lambda image: image.astype(np.uint16) * 257,
        lambda image: image.astype(">f8") / 255,
        lambda image: torch.tensor(image, dtype=torch.bfloat16, requires_grad=True)[None, None],
        lambda image: image.tolist(),
        lambda image: np.stack([image] * 3, axis=-1),
        lambda image: np.moveaxis(image, -1, 0) if image.ndim == 3 else Image.fromarray(image),
    ],
)
@pytest.mark.parametrize("image", [SCAN.image, SCAN.image[..., 2]], ids=["volume", "bscan"])
def test_every_usual_array_gives_the_same_scan(image, convert):
    scan = scan_from_array(convert(image), spacing_um=(15, 75), eye="os")
    np.testing.assert_array_equal(scan.image, np.atleast_3d(image))
    assert (*scan.geometry.spacing[:2], scan.geometry.eye) == (15, 75, "L")


def test_only_a_loaded_tensor_knows_its_spacing():
    assert scan_from_array(scan_to_tensor(SCAN)).geometry.spacing == pytest.approx(
        SCAN.geometry.spacing
    )
    assert not any(scan_from_array(SCAN.image).geometry.spacing)


@pytest.mark.parametrize(
    "image", ["eye.png", np.ones(9), np.ones((0, 9)), np.ones((5,) * 4), SCAN.image > 99]
)
def test_what_is_no_scan_is_refused(image):
    with pytest.raises(InputError, match="the image: "):
        scan_from_array(image)


@pytest.mark.parametrize("grey", [0, 128, 200, 255])
def test_padding_is_not_taken_for_layers(grey):
    image = np.pad(SCAN.image, ((9, 3), (0, 0), (0, 0)))
    image = np.pad(image, ((0, 0), (20, 8), (0, 0)), constant_values=grey)
    np.testing.assert_array_equal(scan_from_array(image).image, image)

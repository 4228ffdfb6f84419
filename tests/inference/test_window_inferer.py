import numpy as np
import pytest
import torch

from monai_ext.geometry import Geometry, Spacing
from monai_ext.inference.window_inferer import RetinaWindowInferer, find_retina, retina_rows
from monai_ext.scan_tensor import scan_to_tensor
from monai_ext.simulator.eye import simulate_eye
from monai_ext.transforms.working_grid import ToWorkingGrid
from monai_ext.volume import Scan


def brightness_as_lesion(windows):
    return torch.cat([1 - windows, windows], dim=1).log()


def lesions_of(bscans, **options):
    """The probabilities ``(D, 1, h, w)`` for uint8 B-scans ``(D, h, w)``."""
    inferer = RetinaWindowInferer(window=(24, 32, 3), **options)
    logits = inferer(bscans.movedim(0, -1)[None, None] / 255, brightness_as_lesion)
    return logits[0].softmax(dim=0)[1:].movedim(-1, 0).round(decimals=6)


@pytest.mark.parametrize("shape", [(1, 16, 16), (2, 50, 37), (7, 33, 90), (512, 20, 17)])
def test_windows_are_put_back_where_they_came_from(shape):
    image = torch.randint(120, 250, shape, generator=torch.Generator().manual_seed(0)).byte()
    torch.testing.assert_close(
        lesions_of(image, windows_per_batch=5, amp=False), image[:, None] / 255
    )


@pytest.mark.parametrize(
    ("geometry", "depth", "span"),
    [
        (Geometry(), 9, 4),
        (Geometry(Spacing(8, 20, 240)), 2, 2),
        (Geometry(Spacing(8, 20, 1000)), 9, 1),
        (Geometry(pattern="radial"), 9, 1),
    ],
)
def test_a_free_window_holds_only_true_neighbours(geometry, depth, span):
    pixels = np.random.default_rng(0).integers(120, 250, (40, 32, depth), dtype=np.uint8)
    image, shapes = scan_to_tensor(Scan(pixels, geometry))[None] / 255, set()

    def network(windows):
        shapes.add(windows.shape[2:])
        return brightness_as_lesion(windows)

    logits = RetinaWindowInferer(window=(256, 512, 4), fixed_window=False)(image, network)
    assert shapes == {(40, 32, span)}
    np.testing.assert_allclose(logits.softmax(dim=1)[0, 1], pixels / 255, atol=1e-5)


def test_rows_far_from_tissue_are_not_segmented():
    image = torch.full((4, 200, 40), 20, dtype=torch.uint8)
    image[:, 120:160] = 200
    lesions = lesions_of(image)
    assert lesions.amax(dim=(0, 1, 3)).nonzero()[[0, -1], 0].tolist() == [104, 175]
    torch.testing.assert_close(lesions[:, 0, 104:176], image[:, 104:176] / 255)


@pytest.mark.parametrize(
    ("tissue", "expected"), [((0, 8), (0, 64)), ((192, 200), (136, 200)), ((0, 0), (0, 64))]
)
def test_the_crop_fills_a_window_within_the_image(tissue, expected):
    image = torch.zeros((2, 200, 40), dtype=torch.uint8)
    image[1, slice(*tissue)] = 200
    assert retina_rows(find_retina(image / 255), at_least=64) == slice(*expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_retina_holds_its_dark_fluid_and_little_of_the_vitreous(seed):
    scan, annotation = simulate_eye(shape=(248, 256, 5), seed=seed)
    retina = (
        find_retina(torch.from_numpy(ToWorkingGrid((7.74, 23.4)).resample(scan)) / 255)
        .permute(1, 2, 0)
        .numpy()
    )
    assert retina[annotation.grading_of("fluid").mask].all()
    far_above = np.arange(248)[:, None, None] < annotation.boundaries["ILM"] - 60
    assert retina[far_above].mean() < 0.02


def test_a_cyst_under_a_dim_roof_stays_inside():
    image = torch.full((1, 200, 240), 20, dtype=torch.uint8)
    image[:, 40:56] = image[:, 152:168] = 200
    image[:, 40:56, 80:160] = 20
    assert find_retina(image / 255)[:, 40:168].all()


def test_the_vitreous_beside_a_tilted_retina_is_cleared():
    image = torch.full((1, 200, 160), 20, dtype=torch.uint8)
    image[:, 20:60, :80] = image[:, 140:180, 80:] = 200
    lesions = lesions_of(image)[0, 0]
    assert lesions[image[0] == 200].min() > 0.5
    assert not lesions[:110, 100:].any()

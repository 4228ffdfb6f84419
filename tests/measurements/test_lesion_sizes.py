import numpy as np
import pytest

from monai_ext.geometry import Geometry, Spacing
from monai_ext.measurements.en_face import en_face
from monai_ext.measurements.lesions import lesion_surface_area_mm2, lesion_volume_nl


def sphere(radius_um, spacing, positions_um=None):
    lengths = [round(2 * radius_um / step) + 4 for step in spacing]
    axes = [np.arange(length) * step for length, step in zip(lengths, spacing, strict=True)]
    if positions_um is not None:
        axes[2] = np.array(positions_um)
    offsets = np.ix_(*(axis - radius_um - 1.3 * axis[1] for axis in axes))
    mask = sum(offset**2 for offset in offsets) <= radius_um**2
    geometry = Geometry(Spacing(*spacing), bscan_positions_um=positions_um)
    return mask, en_face(geometry, *mask.shape[1:])


@pytest.mark.parametrize("spacing", [(12, 12, 12), (3.87, 11.33, 123), (2.6, 30, 30)])
def test_sphere_has_its_volume_and_area(spacing):
    mask, grid = sphere(500, spacing)
    assert lesion_volume_nl(mask, spacing[0], grid) == pytest.approx(523.6, rel=0.01)
    area_mm2 = lesion_surface_area_mm2(mask, spacing[0], grid)
    assert area_mm2 == pytest.approx(np.pi, rel=0.03)


def test_volume_is_integrated_on_uneven_positions():
    positions_um = (*range(0, 500, 25), *range(500, 1200, 100))
    mask, grid = sphere(500, (10, 20, 50), positions_um)
    assert lesion_volume_nl(mask, 10, grid) == pytest.approx(523.6, rel=0.015)


def test_box_that_fills_the_scan_is_closed():
    grid = en_face(Geometry(Spacing(4, 10, 20)), 100, 60)
    mask = np.ones((100, 100, 60), dtype=bool)
    assert lesion_volume_nl(mask, 4, grid) == pytest.approx(480)
    exact_mm2 = 2 * (0.4 * 1 + 0.4 * 1.2 + 1 * 1.2)
    assert lesion_surface_area_mm2(mask, 4, grid) == pytest.approx(exact_mm2, rel=0.04)


@pytest.mark.parametrize("spacing", [(3.87, 11.33, 123), (1.95, 11.7, 47)])
def test_flat_pocket_and_separate_pieces_have_their_areas(spacing):
    """An oblate spheroid shaped like a detachment, alone and twice."""
    radius, height = 1000, 120
    depth, x, y = np.ix_(
        *(
            np.arange(-r - s * 1.3, r + s, s) / r
            for r, s in zip((height, radius, radius), spacing, strict=True)
        )
    )
    mask = depth**2 + x**2 + y**2 <= 1
    grid = en_face(Geometry(Spacing(*spacing)), *mask.shape[1:])
    eccentricity = np.sqrt(1 - (height / radius) ** 2)
    exact_mm2 = 2 * np.pi * (radius**2 + height**2 * np.arctanh(eccentricity) / eccentricity) / 1e6
    area_mm2 = lesion_surface_area_mm2(mask, spacing[0], grid)
    assert area_mm2 == pytest.approx(exact_mm2, rel=0.08)
    twice = np.concatenate([mask, np.zeros_like(mask), mask])
    assert lesion_surface_area_mm2(twice, spacing[0], grid) == pytest.approx(2 * area_mm2)


def test_empty_mask_measures_zero():
    grid, mask = en_face(Geometry(Spacing(4, 11, 120)), 5, 3), np.zeros((4, 5, 3), dtype=bool)
    assert lesion_volume_nl(mask, 4, grid) == lesion_surface_area_mm2(mask, 4, grid) == 0

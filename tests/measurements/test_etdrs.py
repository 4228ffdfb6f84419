from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ext.geometry import Geometry, Spacing
from monai_ext.measurements.coverage import Coverage
from monai_ext.measurements.en_face import en_face
from monai_ext.measurements.etdrs import FIELD_NAMES, lay_grid, sector_areas_um2
from monai_ext.measurements.figures import thickness_means_um
from monai_ext.measurements.fovea import Fovea

SPACING = Spacing(4, 20, 125)
X_MM, Y_MM = np.meshgrid((np.arange(340) - 170) * 0.02, np.arange(-27, 28) * 0.125, indexing="ij")
CENTRE = Fovea(170, 27)


class Field(NamedTuple):
    coverage: float
    mean: float | None


def fields_of(values, *, valid=None, fovea=CENTRE, spacing=SPACING, **known):
    geometry = Geometry(spacing, **{"eye": "R", "first_bscan": "superior", **known})
    grid = en_face(geometry, *values.shape)
    valid = np.ones(values.shape, dtype=bool) if valid is None else valid
    regions = lay_grid(grid, fovea, geometry)
    means = thickness_means_um({"map": values}, Coverage(grid, valid, True), regions)[1]["map"]
    named = [name for name in FIELD_NAMES if name in regions]
    return {name: Field(regions[name].share(valid), means[name]) for name in named}


def means_of(values, **options):
    fields = fields_of(values, **options)
    return {name: field.mean for name, field in fields.items()}


@settings(max_examples=10, deadline=None, derandomize=True)
@given(ascan=st.floats(155, 185), bscan=st.floats(25, 29))
def test_areas_wherever_the_fovea_lies(ascan, bscan):
    sectors = sector_areas_um2(en_face(Geometry(SPACING), 340, 55), Fovea(ascan, bscan))
    expected_mm2 = [0.785, *[1.571] * 4, *[5.301] * 4]
    np.testing.assert_allclose(sectors.sum(axis=(1, 2)) / 1e6, expected_mm2, rtol=2e-3)


def test_paraboloid():
    means = means_of(200 + 40 * (X_MM**2 + Y_MM**2))
    for name, mean in means.items():
        inner, outer = {"central": (0, 0.5), "inner": (0.5, 1.5), "outer": (1.5, 3)}[
            name[:7].split("_")[0]
        ]
        assert mean == pytest.approx(200 + 40 * (inner**2 + outer**2) / 2, abs=0.3)


@pytest.mark.parametrize(("eye", "sign"), [("R", 1), ("L", -1)])
@pytest.mark.parametrize(("first_bscan", "down"), [("superior", 1), ("inferior", -1)])
def test_sides(eye, sign, first_bscan, down):
    means = means_of(100 * X_MM + 10 * Y_MM, eye=eye, first_bscan=first_bscan)
    centroid_mm = 2 / 3 * (1.5**3 - 0.5**3) / (1.5**2 - 0.5**2) * np.sin(np.pi / 4) / (np.pi / 4)
    assert means["inner_nasal"] == pytest.approx(sign * 100 * centroid_mm, rel=5e-3)
    assert means["inner_temporal"] == pytest.approx(-means["inner_nasal"], rel=1e-3)
    assert means["inner_inferior"] == pytest.approx(down * 10 * centroid_mm, rel=5e-3)
    assert means["inner_superior"] == pytest.approx(-means["inner_inferior"], rel=1e-3)


def test_unknown_sides_have_no_name():
    assert set(fields_of(X_MM, eye=None, first_bscan=None)) == {"central"}
    assert set(fields_of(X_MM, fundus_aligned=False)) == {"central"}


@pytest.mark.parametrize("direction", [1, -1])
def test_uneven_bscans_give_the_same_means(direction):
    kept = np.r_[0:27:2, 27:55]
    positions = tuple(direction * 125.0 * kept + 900)
    values = 300 + 30 * Y_MM
    uneven = means_of(values[:, kept], fovea=Fovea(170, 14), bscan_positions_um=positions)
    assert uneven == pytest.approx(means_of(values), abs=0.3)


def test_a_wide_gap_is_not_covered():
    kept = np.r_[0:22, 33:55]
    positions = tuple(125.0 * kept)
    fields = fields_of(X_MM[:, kept], fovea=Fovea(170, 21.5), bscan_positions_um=positions)
    assert fields["central"].coverage == 0
    assert fields["central"].mean is None


def test_invalid_columns_lower_coverage_and_are_not_averaged():
    valid = X_MM < 1.8
    fields = fields_of(np.where(valid, 250, np.nan), valid=valid)
    assert 0.1 < fields["outer_nasal"].coverage < 0.5
    assert fields["outer_nasal"].mean is None
    assert 0.95 < fields["outer_superior"].coverage < 1
    assert fields["outer_superior"].mean == pytest.approx(250)


@pytest.mark.parametrize(("eye", "laterality"), [("R", "OD"), ("L", "OS")])
def test_real_surfaces_agree_with_eyepy(real_data, eye, laterality):
    from eyepy.core.grids import grid

    surfaces = ElementTree.parse(real_data / "native" / "iowa_surfaces.xml").findall("surface")
    top, bottom = (np.float32([y.text for y in surfaces[i].iter("y")]) for i in (0, -1))
    thickness_um = (bottom - top).reshape(19, 512).T * 3.872
    spacing = Spacing(3.872, 11.68, 249.175)
    fields = fields_of(thickness_um, fovea=Fovea(255.5, 9), spacing=spacing, eye=eye)

    # eyepy wants a square-pixelled fundus picture, superior at the top.
    bscans = np.rint((np.arange(520) - 259.5) * 11.68 / 249.175 + 9).astype(int)
    picture = np.full((520, 520), np.nan)
    inside = (bscans >= 0) & (bscans < 19)
    picture[inside, 4:-4] = thickness_um.T[bscans[inside]]
    masks = grid(
        (520, 520), (500, 1500, 3000), laterality, (1, 4, 4), (0, 45, 45), radii_scale=11.68
    )
    sides = ("superior", "temporal", "inferior", "nasal")
    names = ["central", *(f"{ring}_{side}" for ring in ("inner", "outer") for side in sides)]
    for name, mask in zip(names, masks.values(), strict=True):
        values = picture[mask > 0.5]
        assert fields[name].mean == pytest.approx(np.nanmean(values), abs=0.5)
        assert fields[name].coverage == pytest.approx(np.isfinite(values).mean(), abs=0.01)

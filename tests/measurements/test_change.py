from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from monai_ext.errors import InputError
from monai_ext.examination import Examination
from monai_ext.geometry import Spacing
from monai_ext.measurements.change import DifferentEyesError, Visit, measure_change
from monai_ext.measurements.columns import table_columns
from monai_ext.measurements.maps import Maps
from monai_ext.measurements.summary import measure
from monai_ext.measurements.visits import compare_visits
from monai_ext.schemes import DUKE_BOUNDARIES, LabelScheme
from monai_ext.volume import Segmentation


def change_of(baseline, later, **options):
    return measure_change(measure(*baseline).maps, measure(*later).maps, **options)


def codes(result):
    return {flag.code for flag in result.flags}


def differences(change):
    row = table_columns(change.to_json())
    return {key: row[key] for key in row if "coverage" not in key and key != "scanned_area_mm2"}


def visit(name, eye, **examination):
    scan = replace(eye[0], examination=Examination(**examination))
    return Visit(name, scan, eye[1], measure(scan, eye[1]))


def test_known_thinning_and_drying(swollen_eye):
    scan, truth = swollen_eye
    rows = truth.rows.copy()
    rows[-1] += 2
    baseline = measure(scan, truth)
    change = change_of(swollen_eye, (scan, Segmentation(truth.scheme, truth.lesions * 0, rows)))
    np.testing.assert_allclose([*change.etdrs_thickness_um["ILM to BM"].values()], 16, atol=0.01)
    np.testing.assert_allclose(change.maps_um["ILM to BM"], 16, atol=0.01)
    np.testing.assert_array_equal(change.maps_um["SRF"], -baseline.lesion_maps_um["SRF"])
    assert change.lesions["IRF"].volume_nl == pytest.approx(-baseline.lesions["IRF"].volume_nl)
    assert not change.flags


def test_visits_that_cover_the_same_differ_by_their_own_numbers(swollen_eye, make_eye):
    baseline, later = measure(*swollen_eye), measure(*make_eye(severity=0.4))
    old, new = (table_columns(one.to_json()) for one in (baseline, later))
    change = differences(measure_change(baseline.maps, later.maps))
    assert change == pytest.approx({key: new[key] - old[key] for key in change}, abs=0.01)
    assert change["fluid_volume_nl"] < -50


@pytest.mark.parametrize(("focused", "growth"), [(True, 0), (False, 1.017**2 - 1)])
def test_another_focus_is_no_change_in_volume(swollen_eye, focused, growth):
    scan, truth = swollen_eye
    axial_um, *across_um = scan.geometry.spacing
    spacings = [Spacing(axial_um, *(um * scale for um in across_um)) for scale in (1, 1.017)]
    placed = [replace(scan.geometry, spacing=one, scale_from_focus=focused) for one in spacings]
    baseline, later = (measure(scan.with_geometry(one), truth) for one in placed)
    change_nl = measure_change(baseline.maps, later.maps).lesions["fluid"].volume_nl
    assert change_nl / baseline.lesions["fluid"].volume_nl == pytest.approx(growth, abs=0.003)


@pytest.mark.parametrize("seed", range(6))
def test_removing_data_never_looks_like_a_change(swollen_eye, take, darken, seed):
    rng = np.random.default_rng(seed)
    first, ascan = rng.integers(4, 20), rng.integers(100)
    later = darken(swollen_eye, bscans=slice(first, first + rng.integers(4)))
    later = darken(
        later, slice(ascan, ascan + rng.integers(30)), slice(*sorted(rng.integers(27, size=2)))
    )
    bscans = np.delete(
        np.arange(rng.integers(4), 27 - rng.integers(4)), rng.integers(3, 15, seed % 3)
    )
    ascans = slice(rng.integers(25), 136 - rng.integers(25))
    later = take(later, ascans, bscans, bscan_positions_um=tuple(250.0 * bscans))
    for pair in [(swollen_eye, later), (later, swollen_eye)]:
        change = differences(change_of(*pair))
        assert change["fluid_volume_nl"] is not None
        given = {key: value for key, value in change.items() if value and "surface" not in key}
        assert given == pytest.approx(dict.fromkeys(given, 0), abs=0.3)


@pytest.mark.parametrize("first_bscan", ["inferior", None])
def test_a_shifted_and_reversed_scan_is_matched(swollen_eye, take, first_bscan):
    later = take(swollen_eye, np.s_[8:], np.s_[:1:-1], first_bscan=first_bscan)
    change = change_of(swollen_eye, later)
    assert change.matched_bscans == (None, None, *range(24, -1, -1))
    assert np.isnan(change.maps_um["ILM to BM"][:8]).all()
    np.testing.assert_array_equal(change.maps_um["ILM to BM"][8:, 2:], 0)
    assert change.central_subfield_thickness_um == pytest.approx(0, abs=0.01)
    assert codes(change) == {"compared_in_part"}


def test_a_field_beside_the_fovea_is_compared_by_its_vessels(swollen_eye, take):
    later = take(swollen_eye, np.s_[:62])
    assert measure(*later).fovea is None
    change = change_of(swollen_eye, later)
    assert change.lesions["fluid"].volume_nl == pytest.approx(0, abs=0.3)
    assert change.central_subfield_thickness_um is None


def test_unknowns_give_no_change(swollen_eye, take):
    change = change_of(swollen_eye, take(swollen_eye, spacing=Spacing()))
    assert not any(value is not None for value in differences(change).values())
    assert "not_aligned" in codes(change)


def test_a_rotated_raster_is_compared_only_in_discs(swollen_eye, take):
    change = change_of(swollen_eye, take(swollen_eye, fundus_aligned=False))
    assert [*change.etdrs_thickness_um["ILM to BM"].values()] == [0, *[None] * 8]
    assert change.lesions["IRF"][:2] == (None, {1: 0, 3: 0, 6: 0})
    assert not change.maps_um


def test_single_bscans_are_compared_where_both_show_retina(swollen_eye, take, darken):
    line = take(swollen_eye, bscans=[13], pattern="line")
    change = change_of(line, darken(line, np.s_[50:75]))
    assert change.lesions["fluid"].cross_section_mm2 == pytest.approx(0, abs=1e-6)
    assert {"place_assumed", "compared_in_part"} <= codes(change)


def test_old_and_new_schemes_compare_on_what_they_share(swollen_eye):
    scan, truth = swollen_eye
    scheme = LabelScheme(DUKE_BOUNDARIES, {"fluid": ("ILM", "IB-RPE"), "drusen": ("IB-RPE", "BM")})
    rows = truth.rows[[truth.scheme.boundaries.index(name) for name in DUKE_BOUNDARIES]]
    old = Segmentation(scheme, np.isin(truth.lesions, (1, 2)).astype(np.uint8), rows)
    change = change_of((scan, old), swollen_eye)
    assert set(change.lesions) == {"fluid"}
    assert set(differences(change).values()) == {0}


@pytest.mark.parametrize(("label", "expected_nl"), [(3, None), (5, 0)])
def test_drusen_are_not_compared_if_only_one_model_has_set_a_ped_apart(
    swollen_eye, label, expected_nl
):
    scan, truth = swollen_eye
    raised = (truth.lesions == 3).astype(np.uint8)
    drusen = {"drusen": ("IB-RPE", "BM")}
    old = replace(truth, scheme=replace(truth.scheme, lesions=drusen), lesions=raised)
    scheme = replace(truth.scheme, lesions=truth.scheme.lesions | drusen)
    change = change_of((scan, old), (scan, replace(truth, scheme=scheme, lesions=raised * label)))
    assert change.lesions["drusen"].volume_nl == expected_nl


def test_stored_maps_give_the_same_change(swollen_eye, make_eye, tmp_path):
    baseline, later = measure(*swollen_eye).maps, measure(*make_eye(severity=0.4)).maps
    np.savez(tmp_path / "maps.npz", allow_pickle=False, **later.to_arrays())
    with np.load(tmp_path / "maps.npz") as stored:
        change = measure_change(baseline, Maps.from_arrays(stored))
    assert differences(change) == differences(measure_change(baseline, later))


@pytest.mark.parametrize("seed", [2, 3])
def test_another_eye_is_told_by_its_vessels(swollen_eye, make_eye, seed):
    other = make_eye(seed=seed)
    with pytest.raises(DifferentEyesError, match="vessels"):
        change_of(swollen_eye, other)
    assert change_of(swollen_eye, other, same_eye=True).central_subfield_thickness_um


def test_a_scan_too_small_to_tell_is_compared_with_a_flag(swollen_eye, make_eye, take):
    small = take(make_eye(seed=2), np.s_[40:100], np.s_[7:20])
    assert "eye_unconfirmed" in codes(change_of(swollen_eye, small))


def test_other_sides_and_other_patients_are_refused_by_name(swollen_eye, take):
    baseline = visit("a", swollen_eye, patient_id="secret1")
    with pytest.raises(InputError, match="a is a right eye and b a left one"):
        compare_visits([baseline, visit("b", take(swollen_eye, eye="L"))], same_eye=True)
    visits = [baseline, visit("b", swollen_eye, patient_id="secret2")]
    with pytest.raises(InputError, match=r"a and b .* different patients") as refusal:
        compare_visits(visits)
    assert "secret" not in f"{refusal.value}{compare_visits(visits, same_eye=True).to_json()}"


def test_dates_that_run_backwards_are_pointed_out(swollen_eye):
    days = {"a": 1, "b": 9, "c": 5}
    visits = [visit(name, swollen_eye, date=date(2001, 2, day)) for name, day in days.items()]
    comparison = compare_visits(visits)
    assert [codes(change) for change in comparison.changes] == [set(), {"dates_backwards"}]
    assert "2001" not in str(comparison.changes[1].flags[0])


def test_a_reversed_scan_is_not_matched_by_the_few_bscans_that_fit_either_way(swollen_eye, take):
    baseline = take(swollen_eye, bscans=[*range(20), 18, 17, 16, 15, 14], first_bscan=None)
    change = change_of(baseline, take(baseline, bscans=np.s_[::-1]))
    assert change.matched_bscans == tuple(range(24, -1, -1))


def test_an_elevation_that_changes_its_name_is_pointed_out(swollen_eye):
    scan, truth = swollen_eye
    scheme = replace(truth.scheme, lesions=truth.scheme.lesions | {"drusen": ("IB-RPE", "BM")})
    raised = (truth.lesions == 3).astype(np.uint8)
    ped, drusen, flat = (
        (scan, replace(truth, scheme=scheme, lesions=raised * label)) for label in (3, 5, 0)
    )
    assert codes(change_of(drusen, ped)) == {"elevations_renamed"}
    assert not codes(change_of(flat, ped))

from dataclasses import replace

import numpy as np
import pytest

from monai_ext.measurements.columns import table_columns
from monai_ext.measurements.summary import measure


def numbers(eye, **options):
    return table_columns(measure(*eye, **options).to_json())


def codes(eye):
    return {flag.code for flag in measure(*eye).flags}


@pytest.fixture(scope="module")
def control(swollen_eye):
    return numbers(swollen_eye)


@pytest.mark.parametrize("bscan", [9, 12, 15])
def test_a_short_blink_is_bridged_like_a_missing_bscan(swollen_eye, darken, take, control, bscan):
    blink, kept = darken(swollen_eye, bscans=bscan), np.delete(np.arange(27), bscan)
    missing = numbers(take(swollen_eye, bscans=kept, bscan_positions_um=tuple(250.0 * kept)))
    assert "gaps_bridged" in codes(blink)
    for key in ("fluid_volume_nl", "PED_volume_nl", "central_subfield_thickness_um"):
        assert numbers(blink)[key] == pytest.approx(missing[key], rel=0.01)
        assert missing[key] == pytest.approx(control[key], rel=0.08)


def test_a_long_gap_withholds_what_it_touches(swollen_eye, darken, take, control):
    kept = np.r_[0:17, 21:27]
    missing = take(swollen_eye, bscans=kept, bscan_positions_um=tuple(250.0 * kept))
    for eye in (darken(swollen_eye, bscans=np.s_[17:21]), missing):
        row = numbers(eye)
        assert row["fluid_volume_nl"] is row["IRF_surface_area_mm2"] is None
        assert row["PED_max_height_um"] is row["SRF_volume_inner_inferior_nl"] is None
        assert row["fluid_volume_1mm_nl"] == pytest.approx(control["fluid_volume_1mm_nl"], rel=0.02)
        assert row["lesion_coverage"] == pytest.approx(24 / 27, abs=0.04)
        assert {"lesions_withheld", "fields_incomplete"} <= codes(eye)


def test_a_shadow_that_hides_a_whole_lesion_is_not_dry(swollen_eye, darken):
    scan, truth = swollen_eye
    lesions = np.zeros_like(truth.lesions)
    lesions[60:70, 40:50, 10:13] = 1
    hidden = darken((scan, replace(truth, lesions=lesions)), np.s_[34:56], np.s_[9:14])
    assert numbers(hidden)["fluid_volume_nl"] is None


def test_a_dry_corner_out_of_view_costs_nothing(swollen_eye, darken, control):
    row = numbers(darken(swollen_eye, np.s_[:14], np.s_[:5]))
    assert row["fluid_volume_nl"] == pytest.approx(control["fluid_volume_nl"])


def test_a_disc_that_the_scan_cuts_through_fluid_is_withheld(swollen_eye, take):
    row = numbers(take(swollen_eye, np.s_[:79]), fovea=(70, 13))
    assert row["inner_temporal_coverage"] == pytest.approx(1)
    assert row["fluid_volume_3mm_nl"] is row["fluid_volume_6mm_nl"] is None
    assert row["scanned_area_mm2"] == pytest.approx(79 * 0.05 * 27 * 0.25)


@pytest.mark.parametrize("seed", range(14))
def test_what_is_given_after_losing_data_is_still_right(swollen_eye, darken, control, seed):
    rng = np.random.default_rng(seed)
    first, ascan = rng.integers(24), rng.integers(1, 100)
    ascans = slice(ascan, ascan + rng.integers(5, 35)) if seed % 2 else slice(None)
    row = numbers(darken(swollen_eye, ascans, slice(first, first + rng.integers(2, 8))))
    for key, value in row.items():
        if value is not None and key.startswith(("ilm_to_bm", "fluid_volume")):
            share, least = (0.03, 6) if key.endswith("um") else (0.08, 3)
            assert value == pytest.approx(control[key], rel=share, abs=least), key


def test_padding_changes_nothing(swollen_eye, control):
    scan, truth = swollen_eye
    sides = ((0, 0), (40, 3), (0, 0))
    rows, uncertainty = (np.pad(one, sides, "edge") for one in (truth.rows, truth.uncertainty_rows))
    truth = replace(
        truth, lesions=np.pad(truth.lesions, sides), rows=rows, uncertainty_rows=uncertainty
    )
    padded = replace(scan, image=np.pad(scan.image, sides)), truth
    assert numbers(padded) == pytest.approx(control, rel=0.01, abs=0.1)
    assert not codes(padded)


def test_mirroring_changes_nothing(swollen_eye, darken, take):
    eye = darken(swollen_eye, bscans=11)
    mirrored = take(eye, np.s_[::-1], np.s_[::-1], eye="L", first_bscan="inferior")
    ours, theirs = (
        {key: value for key, value in numbers(one).items() if value is not None}
        for one in (eye, mirrored)
    )
    assert theirs == pytest.approx(ours, rel=0.01, abs=0.01)


def test_a_lesion_at_a_ragged_side_keeps_its_volume(swollen_eye, take, darken):
    eye = take(swollen_eye, np.s_[62:])
    volume_nl = measure(*darken(eye, np.s_[:2])).lesions["fluid"].volume_nl
    seen_nl = measure(*take(eye, np.s_[2:])).lesions["fluid"].volume_nl
    assert volume_nl == pytest.approx(seen_nl)
    assert volume_nl < 0.98 * measure(*eye).lesions["fluid"].volume_nl

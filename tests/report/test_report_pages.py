import html
import re
from dataclasses import replace

import numpy as np
import pytest

from monai_ext.errors import InputError
from monai_ext.flags import Flag
from monai_ext.geometry import Spacing
from monai_ext.measurements.change import Visit
from monai_ext.measurements.columns import table_columns
from monai_ext.measurements.summary import measure
from monai_ext.measurements.visits import compare_visits
from monai_ext.report.comparison import render_comparison
from monai_ext.report.page import render_report
from monai_ext.report.templating import format_number
from monai_ext.schemes import DUKE_BOUNDARIES, LabelScheme
from monai_ext.volume import Segmentation

MARKUP = '</title></script><img src=x onerror="1"> & {{ 7 * 7 }} é'
PARTS = {"B-scan", "Thickness", "Lesion height", "Lesions in 3D", "Lesion size"}
TABLE = "Mean thickness by layer, µm"
FIELDS = "Lesion volume by field, nL"
VARIANTS = {
    "complete": ({}, {*PARTS, TABLE, FIELDS}),
    "no lesions": ({"lesions": ()}, {"B-scan", "Thickness", TABLE}),
    "no boundaries": ({"layers": False}, PARTS - {"Thickness"}),
    "single B-scan": ({"shape": (160, 96, 1)}, {"B-scan", TABLE}),
    "radial": ({"geometry": {"pattern": "radial"}}, {"B-scan", TABLE}),
    "no spacing": ({"spacing": Spacing()}, {"B-scan"}),
    "no B-scan spacing": (
        {"spacing": Spacing(12, 62, None)},
        {"B-scan", "Thickness", "Lesion height", TABLE},
    ),
    "no eye": ({"geometry": {"eye": None, "first_bscan": None}}, {*PARTS, TABLE, FIELDS}),
}


def text_of(page):
    body = re.sub(r"<(script|style).*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def compare(visits):
    return render_comparison(compare_visits(visits))


def headings(page):
    return set(re.findall(r"<h2>(.*?)</h2>", page))


def test_key_numbers_and_flags_come_before_the_pictures(visit):
    measurements = replace(visit.measurements, flags=(Flag("low_signal", "The scan is dim."),))
    first = text_of(render_report(*visit[:3], measurements)).split("B-scan Boundaries")[0]
    assert "Research use only" in first
    assert f"subfield thickness {measurements.central_subfield_thickness_um:.0f} µm" in first
    assert f"SRF volume {measurements.lesions['SRF'].volume_nl:.1f} nL" in first
    assert "Low signal. The scan is dim." in first


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_page_has_the_parts_that_its_scan_supports(make_visit, visit, variant):
    options, expected = VARIANTS[variant]
    other = make_visit(**options)
    report = render_report(*other)
    assert headings(report) == expected
    for page in (report, *map(compare, [(other, visit), (visit, other), (other, other)])):
        assert not re.search(r"\b(None|nan|inf)\b", text_of(page))


@pytest.mark.parametrize("geometry", [{}, {"eye": None}, {"eye": None, "first_bscan": None}])
def test_the_page_the_json_and_the_table_agree(make_visit, geometry):
    visit = make_visit(geometry=geometry, fovea=(30, 6))
    page, content = render_report(*visit), visit.measurements.to_json()
    row, text = table_columns(content), text_of(page)
    for layer, fields_um in content["etdrs_thickness_um"].items():
        values = [content["mean_thickness_um"][layer], *fields_um.values()]
        assert f"{layer[1:]} {' '.join(map(format_number, values))}" in text
    for name, fields_nl in content["etdrs_lesion_volume_nl"].items():
        values = [row[f"{name}_volume{part}_nl"] for part in ("", *(f"_{at}" for at in fields_nl))]
        assert values == [content["lesion_volume_nl"][name], *fields_nl.values()]
        assert f"{name} {' '.join(format_number(value, 1) for value in values)}" in text
    fields_um = content["etdrs_thickness_um"]["ILM to BM"]
    assert fields_um == {field: row[f"ilm_to_bm_{field}_um"] for field in fields_um}
    on_map = re.findall(r'class="value"[^>]*>([^<*]*)', page)[:9]
    assert sorted(on_map) == sorted(map(format_number, fields_um.values()))
    assert ("N" in re.findall(r'class="compass"[^>]*>(\w)', page)) == ("eye" not in geometry)


def test_namesakes_are_numbered_but_keep_their_folder_in_commands(make_visit):
    visit = make_visit("my `eye`", geometry={"eye": None})
    text = text_of(compare([visit, visit]))
    assert "2. my `eye`: Eye unknown. Nasal" in text
    assert "run retinaseg measure 'my `eye`' --eye R in" in text


def test_a_blank_scan_shows_no_number(visit):
    blank = replace(visit.scan, image=np.zeros_like(visit.scan.image))
    page = render_report("blank", blank, visit.segmentation, measure(blank, visit.segmentation))
    assert headings(page) == {"B-scan"}
    assert text_of(page).count("– withheld") == 9


def test_names_stay_text_and_nothing_is_fetched(visit):
    flagged = replace(visit.measurements, flags=(Flag("stray_file", "{name}")(name=MARKUP),))
    named = visit._replace(name=MARKUP, measurements=flagged)
    for page in (render_report(*named), compare([named, named])):
        assert "<img" not in page
        assert MARKUP in text_of(page)
        assert set(re.findall(r'(?:href|src)="(\w*)', page)) == {"data"}
        assert not re.search(r"https?://", page)


def test_pure_noise_stays_within_ten_megabytes(make_visit):
    name, scan, segmentation, measurements = make_visit(shape=(496, 768, 61))
    noise = np.random.default_rng(0).integers(256, size=(61, 496, 768), dtype=np.uint8)
    scan = replace(scan, image=noise.transpose(1, 2, 0))
    assert len(render_report(name, scan, segmentation, measurements).encode()) < 10e6


def test_a_comparison_gives_each_visit_and_its_change(make_visit, visit):
    later = make_visit("later", severity=0.3)
    before, after = (one.measurements.central_subfield_thickness_um for one in (visit, later))
    page = compare([visit, later])
    assert f"thickness, µm {before:.0f} {after:.0f} −{before - after:.0f}" in text_of(page)
    assert {"Change in thickness", "Change in height of SRF", "Lesions in 3D"} < headings(page)


def test_a_class_that_a_visit_lacks_is_not_zero(make_visit, visit):
    text = text_of(compare([visit, make_visit(layers=False)]))
    assert re.search(r"SRF volume, nL [\d.]+ not assessed", text)
    assert re.search(r"Fluid volume, nL ([\d.]+) \1 0.0", text)


def test_a_result_with_fewer_boundaries_and_classes_is_shown_beside_a_new_one(visit):
    _, scan, truth, _ = visit
    scheme = LabelScheme(DUKE_BOUNDARIES, {"fluid": ("ILM", "IB-RPE"), "drusen": ("IB-RPE", "BM")})
    rows = truth.rows[[truth.scheme.boundaries.index(name) for name in DUKE_BOUNDARIES]]
    older = Segmentation(scheme, np.isin(truth.lesions, (1, 2)).astype(np.uint8), rows)
    old = Visit("old", scan, older, measure(scan, older, fovea=visit.measurements.fovea))
    text = text_of(compare([old, visit, old]))
    assert re.search(r"Fluid volume, nL ([\d.]+) \1 0.0 \1 0.0", text)
    assert re.search(r"ILM to OB-RPE not assessed \d+ not assessed", text)
    assert "OB-RPE" not in text_of(render_report(*old))


def test_two_eyes_are_not_compared(make_visit, visit):
    with pytest.raises(InputError, match="one eye"):
        compare([visit, make_visit(eye="L")])


@pytest.mark.parametrize(
    ("value", "digits", "signed", "expected"),
    [
        (None, 0, False, "–"),
        (0.0, 1, False, "0.0"),
        (0.02, 1, False, "<0.1"),
        (431.6, 0, False, "432"),
        (12.34, 1, True, "+12.3"),
        (-12.0, 0, True, "−12"),
        (-0.2, 0, True, "0"),
    ],
)
def test_numbers_are_rounded_for_reading(value, digits, signed, expected):
    assert format_number(value, digits, signed=signed) == expected

import html
import re
from dataclasses import replace

import numpy as np
import pytest

from monai_ext.errors import InputError
from monai_ext.flags import Flag
from monai_ext.geometry import Spacing
from monai_ext.measurements.summary import measure
from monai_ext.report.comparison import render_comparison
from monai_ext.report.page import render_report
from monai_ext.report.templating import format_number

MARKUP = '</title></script><img src=x onerror="1"> & {{ 7 * 7 }} é'
PARTS = {"B-scan", "Thickness", "Lesion height", "Lesions in 3D", "Lesion size"}
TABLE = "Mean thickness by layer, µm"
VARIANTS = {
    "complete": ({}, {*PARTS, TABLE}),
    "no lesions": ({"lesions": ()}, {"B-scan", "Thickness", TABLE}),
    "no boundaries": ({"layers": False}, PARTS - {"Thickness"}),
    "single B-scan": ({"shape": (160, 96, 1)}, {"B-scan", TABLE}),
    "radial": ({"geometry": {"pattern": "radial"}}, {"B-scan", TABLE}),
    "no spacing": ({"spacing": Spacing()}, {"B-scan"}),
    "no B-scan spacing": (
        {"spacing": Spacing(12, 62, None)},
        {"B-scan", "Thickness", "Lesion height", TABLE},
    ),
    "no eye": ({"geometry": {"eye": None, "first_bscan": None}}, {*PARTS, TABLE}),
}


def text_of(page):
    body = re.sub(r"<(script|style).*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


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
    for page in (report, *map(render_comparison, [(other, visit), (visit, other), (other, other)])):
        assert not re.search(r"\b(None|nan|inf)\b", text_of(page))


def test_nothing_unknown_is_named(make_visit):
    text = text_of(render_report(*make_visit(**VARIANTS["no eye"][0])))
    assert "Eye unknown" in text
    assert not re.search(r"(inner|outer) (nasal|temporal|superior|inferior)|\b[NTSI]\b", text)


def test_a_blank_scan_shows_no_number(visit):
    blank = replace(visit.scan, image=np.zeros_like(visit.scan.image))
    page = render_report("blank", blank, visit.segmentation, measure(blank, visit.segmentation))
    assert headings(page) == {"B-scan"}
    assert text_of(page).count("– withheld") == 6


def test_names_stay_text_and_nothing_is_fetched(visit):
    flagged = replace(visit.measurements, flags=(Flag("stray_file", "{name}")(name=MARKUP),))
    named = visit._replace(name=MARKUP, measurements=flagged)
    for page in (render_report(*named), render_comparison([named, named])):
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
    page = render_comparison([visit, later])
    assert f"thickness, µm {before:.0f} {after:.0f} −{before - after:.0f}" in text_of(page)
    assert {"Change in thickness", "Change in height of SRF", "Lesions in 3D"} < headings(page)


def test_a_class_that_a_visit_lacks_is_not_zero(make_visit, visit):
    text = text_of(render_comparison([visit, make_visit(layers=False)]))
    assert "Fluid volume, nL not assessed" in text
    assert "B-scans, not matched" in text


def test_two_eyes_are_not_compared(make_visit, visit):
    with pytest.raises(InputError, match="one eye"):
        render_comparison([visit, make_visit(eye="L")])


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

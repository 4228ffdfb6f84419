import random

import pandas as pd
import pydicom
import pytest

from monai_ext import load_result, remeasure
from monai_ext.cohort.corrections import save_correction
from monai_ext.cohort.records import Record
from monai_ext.cohort.result import read_result
from monai_ext.cohort.visits import followed_eyes
from monai_ext.errors import InputError
from monai_ext.measurements.change import DifferentEyesError, measure_change
from monai_ext.measurements.thickness import RETINA
from tests.cohort.fakes import Swelling, edit, small_eye, write_scan, write_study
from tests.io.oct_files import write_dicom

SPACINGS = "axial_um,lateral_um,bscan_um"
CENTRAL = "central_subfield_thickness_um"


def changes_of(cohort):
    return pd.read_csv(cohort.out / "changes.csv", parse_dates=["date"]).set_index("scan")


def test_changes_are_from_each_eyes_first_visit_however_the_rows_arrive(new_cohort):
    rows = [
        ("a1", 0, "P1,baseline,2024-01-05,R"),
        ("a2", 2, "P1,week 4,2024-02-02,R"),
        ("b1", 3, "P1,baseline,2024-01-05,L"),
        ("b2", 2, "P1,week 4,2024-02-02,L"),
        ("c1", 1, "P2,baseline,2024-01-08,"),
    ]
    whole, split = new_cohort(), new_cohort()
    whole.run(manifest=write_study(whole.scans, rows), segmenter=Swelling())
    changes, table = changes_of(whole), pd.read_csv(whole.out / "measurements.csv")
    assert list(table.columns[:7]) == [
        "scan",
        "status",
        "reason",
        "patient",
        "visit",
        "date",
        "eye",
    ]
    assert list(changes.index) == ["b1", "b2", "a1", "a2", "c1"]
    assert list(changes[CENTRAL][:4]) == pytest.approx([0, -8, 0, 16], abs=0.5)
    assert list(changes["days_since_baseline"][:4]) == [0, 28, 0, 28]
    assert changes.loc["c1", "reason"].startswith("side_unknown: ")
    assert pd.isna(changes.loc["c1", CENTRAL])
    measured = [name for name in changes if name.endswith(("_um", "_nl"))]
    assert {*measured} <= {*table}
    assert (changes[measured].dtypes == "float64").all()

    random.Random(0).shuffle(rows)
    for part in (rows[:2], rows[2:]):
        split.run(manifest=write_study(split.scans, part), segmenter=Swelling())
    assert split.run(segmenter=Swelling()) == []
    pd.testing.assert_frame_equal(changes_of(split), changes)


def test_retina_that_one_visit_misses_is_no_change(cohort):
    manifest = write_study(cohort.scans, [("a", 0, "P,1,,R"), ("b", 0, "P,2,,R")])
    edit(cohort.scans / "b.nii.gz", lambda image: image[..., 9:11].fill(0))
    cohort.run(manifest=manifest)
    change = changes_of(cohort).loc["b"]
    numbers = change[[name for name in change.index if name.endswith(("_um", "_nl"))]].dropna()
    assert len(numbers) > 5
    assert list(numbers) == pytest.approx([0] * len(numbers), abs=2)


def test_corrections_reach_the_changes_and_a_rejected_baseline_gives_none(cohort):
    cohort.run(manifest=write_study(cohort.scans, [("a", 0, "P,1,,R"), ("b", 0, "P,2,,R")]))
    baseline = read_result(cohort.out / "a")
    rows = baseline.visit.segmentation.rows.copy()
    rows[0] -= 2
    baseline = save_correction(baseline, rows=rows)
    assert changes_of(cohort).loc["b", CENTRAL] == pytest.approx(-16, abs=0.5)
    save_correction(baseline, review="rejected")
    assert changes_of(cohort).loc["b", "reason"].startswith("baseline_not_measured: ")


def test_a_row_overrules_its_file_and_is_mended_without_segmenting(cohort):
    write_scan(cohort.scans / "a.nii.gz")
    (manifest := cohort.scans / "study.csv").write_text("scan,patient,bscan_um\na.nii.gz,P,200")
    cohort.run(manifest=manifest, spacing_um=(4, 20, 100))
    assert load_result(cohort.out / "a").scan.geometry.spacing == (8, 50, 200)
    manifest.write_text("scan,patient,bscan_um\na.nii.gz,Q,200\ngone.vol,Q,")
    with pytest.raises(InputError, match="no such file"):
        cohort.run(manifest=manifest)
    assert [outcome.status for outcome in cohort.outcomes] == ["reused", "failed"]
    assert [row["patient"] for row in cohort.table().values()] == ["Q", "Q"]
    manifest.write_text("scan,patient\na.nii.gz,Q")
    cohort.run(manifest=manifest)
    assert load_result(cohort.out / "a").scan.geometry.spacing == (8, 50, 400)


def test_the_page_lists_a_jump_first_and_leads_to_each_eyes_comparison(cohort, browser):
    def find(selector):
        return browser.find_elements("css selector", selector)

    def listed():
        return [row.text.split()[0] for row in find("#scan-list tbody tr")]

    patient, marks = "</script><b>P/1", {"a": 0, "b #1": 1, "c": 20, "d": 2}
    rows = [(name, mark, f"{patient},{n},,R") for n, (name, mark) in enumerate(marks.items())]
    cohort.run(manifest=write_study(cohort.scans, rows), segmenter=Swelling())
    jumps = changes_of(cohort)["flags"].fillna("").str.contains("implausible_jump")
    assert list(jumps) == [False, False, True, False]
    remeasure(cohort.out / "a")

    browser.get((cohort.out / "index.html").as_uri())
    assert listed()[0] == "c"
    assert f"{float(cohort.table()['c'][CENTRAL]):.0f}\n+160" in find("#scan-list tbody tr")[0].text
    assert all(image.get_property("naturalWidth") for image in find("img"))
    find("th.number button")[0].click()
    assert listed() == ["c", "d", "b", "a"]
    find("#search")[0].send_keys("JUMP")
    assert listed() == ["c"]
    browser.find_element("link text", patient).click()
    browser.refresh()
    assert len(find(".eye figure:first-child circle")) == 4
    browser.find_element("link text", "Compare visits").click()
    assert f"{patient}, 3" in find("main")[0].text
    assert browser.get_log("browser") == []

    save_correction(read_result(cohort.out / "c"), review="accepted")
    browser.get((cohort.out / "index.html").as_uri())
    assert listed()[-1] == "c"
    assert not (cohort.out / "a" / "comparison.html").exists()


def test_a_change_is_withheld_if_both_vessels_and_headers_say_another_patient(cohort, monkeypatch):
    def other_vessels(*maps, same_eye=False):
        if (
            not same_eye
            and maps[1].thickness_um[RETINA].mean() > maps[0].thickness_um[RETINA].mean()
        ):
            raise DifferentEyesError
        return measure_change(*maps, same_eye=True)

    monkeypatch.setattr("monai_ext.cohort.changes.measure_change", other_vessels)
    for mark, patient_id in enumerate(["H1", "H1", "H2"]):
        image = small_eye().scan.image.copy()
        image[0, 0, 0] = mark
        write_dicom(path := cohort.scans / f"{mark}.dcm", image)
        header = pydicom.dcmread(path)
        header.PatientID = patient_id
        header.save_as(path)
    rows = "".join(f"{mark}.dcm,P,R,8,50,400\n" for mark in range(3))
    (manifest := cohort.scans / "study.csv").write_text(f"scan,patient,eye,{SPACINGS}\n{rows}")
    cohort.run(manifest=manifest, segmenter=Swelling())
    _, doubted, refuted = cohort.table("changes.csv").values()
    assert (doubted["flags"].split()[0], bool(doubted[CENTRAL])) == ("other_eye", True)
    assert (refuted["flags"], refuted[CENTRAL]) == ("other_patient", "")
    assert not any(b"H2" in text for path, text in cohort.files().items() if path.suffix == ".csv")
    save_correction(read_result(cohort.out / "2"), review="accepted")
    assert cohort.table("changes.csv")["2"][CENTRAL]


@pytest.mark.parametrize(
    ("visits", "dates", "order", "conflict"),
    [
        ("Month 3|Baseline|4 weeks|screening|day 100", "", "31204", False),
        ("V10|V2|v1", "", "210", False),
        ("pre|post", "", "01", False),
        ("V3|month 1", "", "01", False),
        ("|", "2024-02-01|2024-01-01", "10", False),
        ("V2|V1", "2024-01-01|", "10", False),
        ("V1|V2", "2025-01-01|2024-02-01", "10", True),
    ],
)
def test_the_order_of_visits(visits, dates, order, conflict):
    visits = visits.split("|")
    keys = zip(visits, dates.split("|") if dates else [""] * len(visits), strict=True)
    records = [
        Record({"scan": str(n), "patient": "Pp"[n % 2], "eye": "R", "visit": visit, "date": date})
        for n, (visit, date) in enumerate(keys)
    ]
    (eye,) = followed_eyes(records[::-1], [record.name for record in records])
    assert ("".join(record.name for record in eye.scans), eye.dates_conflict) == (order, conflict)


def test_an_unreadable_first_scan_without_an_eye_makes_no_later_visit_the_baseline(cohort):
    rows = [("a", 0, "P,week 0,,"), ("b", 1, "P,week 4,,R"), ("c", 2, "P,week 0,,L")]
    manifest = write_study(cohort.scans, rows)
    (cohort.scans / "a.nii.gz").write_bytes(b"damaged")
    with pytest.raises(InputError):
        cohort.run(manifest=manifest)
    changes = cohort.table("changes.csv")
    assert (changes["b"]["flags"], changes["b"][CENTRAL]) == ("baseline_unclear", "")
    assert changes["c"]["baseline_scan"] == "c"


def test_a_file_that_replaces_the_baseline_in_the_manifest_is_the_baseline(cohort):
    for first in ("wrong", "right"):
        rows = [(first, len(first) + ord(first[0]), "P,1,,R"), ("b", 1, "P,2,,R")]
        cohort.run(manifest=write_study(cohort.scans, rows))
    later = cohort.table("changes.csv")["b"]
    assert (later["baseline_scan"], later["flags"]) == ("right", "several_baselines")

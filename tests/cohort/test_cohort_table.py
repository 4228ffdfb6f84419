import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ext.cohort.table import as_text
from monai_ext.errors import InputError
from tests.cohort.fakes import edit, write_bscan, write_scan


@settings(derandomize=True)
@given(st.text("=+-@ \t\r\n;'a1"))
def test_no_cell_starts_a_formula_even_when_split_on_semicolons(text):
    safe = as_text(text)
    assert not any(part.strip().startswith(tuple("=+-@")) for part in re.split(r"[;\t\r\n]", safe))
    assert safe.replace("'", "") == text.replace("'", "")
    assert as_text(safe) == safe


@pytest.mark.parametrize(
    ("name", "cell"), [("=SUM(1,2)", "'=SUM(1,2)"), ("é left, 1-2", "é left, 1-2")]
)
def test_names_stay_text(cohort, name, cell):
    cohort.run(write_scan(cohort.scans / f"{name}.nii.gz"))
    assert list(cohort.table()) == [cell]


def test_a_scan_without_numbers_is_not_ok(cohort):
    edit(cohort.scans / "a.nii.gz", lambda image: image.fill(0))
    write_bscan(cohort.scans / "d.png")
    cohort.run()
    a, b, _, d = cohort.table().values()
    assert (a["status"], b["status"], d["status"]) == ("not_measured", "ok", "not_measured")
    assert ("no_signal: " in a["reason"], b["reason"], "spacing" in d["reason"]) == (True, "", True)


def test_a_failure_keeps_its_row_until_it_is_mended_or_gone(cohort):
    for name in "ab":
        (cohort.scans / f"{name}.nii.gz").write_bytes(b"junk")
    with pytest.raises(InputError):
        cohort.run()
    cohort.run(cohort.scans / "c.nii.gz")
    assert [row["status"] for row in cohort.table().values()] == ["failed", "failed", "ok"]
    assert cohort.table()["a"]["source"] == str(cohort.scans / "a.nii.gz")
    (cohort.scans / "b.nii.gz").unlink()
    cohort.run(write_scan(cohort.scans / "a.nii.gz"))
    assert {name: row["status"] for name, row in cohort.table().items()} == {"a": "ok", "c": "ok"}


def test_a_result_stands_when_its_scan_is_put_away(cohort):
    cohort.run()
    before = cohort.table()
    (cohort.scans / "a.nii.gz").unlink()
    with pytest.raises(InputError, match="no such file"):
        cohort.run(cohort.scans / "a.nii.gz")
    assert cohort.table() == before


def test_files_of_the_users_own_are_set_aside(cohort, caplog):
    table, report = cohort.out / "measurements.csv", cohort.out / "a" / "report.html"
    cohort.out.mkdir()
    table.write_text("my own table")
    cohort.run(cohort.scans / "a.nii.gz")
    table.write_text(annotated := table.read_text().replace("\n", ",my note\n"))
    report.write_text("my own report")
    cohort.run(cohort.scans / "a.nii.gz", report=True)
    cohort.run()
    kept = {path.name: path.read_text() for path in cohort.out.rglob("*yours*")}
    assert kept == {
        "measurements.yours-1.csv": "my own table",
        "measurements.yours-2.csv": annotated,
        "report.yours-1.html": "my own report",
    }
    assert all(name in caplog.text for name in kept)


def test_files_that_are_passed_over_are_listed_with_the_reason(cohort, caplog):
    notes = cohort.scans / "notes.docx"
    notes.write_text("notes")
    cohort.run()
    cohort.run(cohort.scans / "a.nii.gz")
    (row,) = cohort.table("passed_over.csv", "file").values()
    assert row["file"] == str(notes)
    assert f"{notes}: {row['reason']}" in caplog.text
    notes.unlink()
    cohort.run()
    assert not (cohort.out / "passed_over.csv").exists()

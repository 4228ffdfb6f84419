import csv
from datetime import date, datetime

import openpyxl
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ext.cli import main
from monai_ext.cohort.dates import read_dates
from monai_ext.cohort.manifest import read_manifest
from monai_ext.errors import InputError
from tests.cohort.fakes import small_eye
from tests.io.oct_files import write_dicom

CLEAN = """scan,patient,visit,date,eye,axial_um,lateral_um,bscan_um
p1/v1/a.vol,P01,1,2024-01-05,R,3.87,11.3,
p1/v2/a.vol,P01,2,2024-03-28,L,,,120
"""
AS_SAVED = """\ufeffOur study;;;

Patient ID;Visit;Visit date;Laterality;File;Axial (µm);Lateral (µm);B-scan (µm);Notes
P01;1.0;05/01/2024;od;p1\\v1\\a.vol;3,87;11,3;n/a;"first; good"

p01 ;2;28/03/2024 09:30;Left eye;./p1/v2/a.vol;-;;120 µm;
p01;2;28/03/2024;O.S.;p1/v2/a.vol;;;120;listed twice
"""


@pytest.fixture
def read(tmp_path):
    for visit in ("v1", "v2"):
        (tmp_path / "p1" / visit).mkdir(parents=True)
        (tmp_path / "p1" / visit / "a.vol").touch()

    def read(text=None, name="study.csv"):
        if text:
            (tmp_path / name).write_text(text, encoding="utf-8")
        return read_manifest(tmp_path / name).entries

    return read


def test_a_manifest_as_people_save_it_reads_like_a_clean_one(read, tmp_path):
    first, second = clean = read(CLEAN)
    assert first.keys == {"patient": "P01", "visit": "1", "date": "2024-01-05", "eye": "R"}
    assert [first.facts.spacing_um, second.facts.spacing_um] == [
        [3.87, 11.3, None],
        [None, None, 120],
    ]
    assert (first.source.name, second.source.path) == ("a_v1", tmp_path / "p1" / "v2" / "a.vol")
    assert read(AS_SAVED) == clean

    book = openpyxl.Workbook()
    book.active.append(CLEAN.splitlines()[0].split(","))
    book.active.append(["p1/v1/a.vol", "P01", 1, datetime(2024, 1, 5), "R", 3.87, 11.3])
    book.active.append(["p1/v2/a.vol", None, 2, datetime(2024, 3, 28, 9), "L", None, None, 120])
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "study.xlsx")
    assert read(name="study.xlsx") == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2024-01-05", "05/01/2024", "line 2: '05/01/2024' could be 2024-01-05 or 2024-05-01"),
        ("2024-03-28", "2024-02-30", "line 3: '2024-02-30' is not a date"),
        (",L,", ",OU,", "line 3: eye 'OU' must be R or L"),
        ("3.87", "0.00387", "line 2: axial spacing 0.00387 is outside"),
        ("v2", "v1", "line 3: its scan is also on line 2"),
        ("P01,2", "P1,2", "'P01' and 'P1' may be one"),
        ("visit,", "vsit,", "unknown column 'vsit'"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_place(read, old, new, message):
    with pytest.raises(InputError, match=f"study.csv.*{message}"):
        read(CLEAN.replace(old, new))


def test_a_row_that_names_no_single_scan_fails_alone(read):
    entries = read("scan,series\np1,\ngone.vol,\np1/v1/a.vol,3\np1/v2,\n")
    causes = [(entry.source.problem or "").partition(": ")[2] for entry in entries]
    assert [cause.partition(";")[0] for cause in causes] == [
        "holds 2 scans",
        "no such file or folder",
        "has no series 3",
        "",
    ]


FORMS = "%Y-%m-%d|%Y/%m/%d|%Y%m%d|%d.%m.%y|%d/%m/%Y|%m/%d/%y %I:%M %p|%d-%b-%y|%A, %B %d, %Y"


@settings(derandomize=True, max_examples=60)
@given(
    st.lists(st.dates(date(2000, 1, 1), date(2040, 1, 1)), min_size=1, max_size=4),
    st.sampled_from([*FORMS.split("|"), "%d-%m-%y", "%y-%m-%d"]),
)
def test_a_column_of_dates_is_read_rightly_or_called_ambiguous(days, form):
    try:
        read = read_dates({str(line): day.strftime(form) for line, day in enumerate(days)})
    except InputError as error:
        assert "could be" in str(error)
        assert max(day.day for day in days) <= 12 or form in ("%d-%m-%y", "%y-%m-%d")
    else:
        assert list(read.values()) == days


def test_a_date_that_lost_its_format_and_dates_in_two_orders():
    assert read_dates({"a": "45379"}) == {"a": date(2024, 3, 28)}
    with pytest.raises(InputError, match=r"b: .* another order"):
        read_dates({"a": "28/03/2024", "b": "04/29/2024"})


def test_a_draft_takes_its_keys_from_names_and_reads_back(tmp_path):
    expected = {
        "=P3/baseline_L.vol": ["=P3", "baseline", "", "L"],
        "P1/2024-01-05/OD/oct.vol": ["P1", "", "2024-01-05", "R"],
        "P1/week 4 20240202/macula left.vol": ["P1", "week 4", "2024-02-02", "L"],
        "P2_V1_OS.vol": ["P2", "V1", "", "L"],
        "Rose/OD/v1_OS.vol": ["Rose", "v1", "", ""],
    }
    for name in expected:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    command = ["manifest", str(tmp_path), "-o", str(draft := tmp_path / "study.csv")]
    assert main(command) == 0
    assert {
        entry.source.path.relative_to(tmp_path).as_posix(): list(entry.keys.values())
        for entry in read_manifest(draft).entries
    } == expected
    assert not any(cell.startswith("=") for row in csv.reader(draft.open()) for cell in row)
    assert main(command) == 1


def test_a_draft_copies_identifiers_from_headers_only_on_request(tmp_path):
    write_dicom(tmp_path / "a.dcm", small_eye().scan.image)
    header = pydicom.dcmread(tmp_path / "a.dcm")
    header.PatientID, header.StudyDate, header.AcquisitionDateTime = "H123", "20240105", "20240105"
    header.save_as(tmp_path / "a.dcm")
    main(["manifest", str(tmp_path), "-o", str(tmp_path / "plain.csv")])
    main(["manifest", str(tmp_path), "-o", str(tmp_path / "copied.csv"), "--from-headers"])
    assert "a.dcm,a,,," in (tmp_path / "plain.csv").read_text()
    assert "a.dcm,H123,,2024-01-05," in (tmp_path / "copied.csv").read_text()

from datetime import date

import pytest
from openpyxl import Workbook

from monai_ext.errors import InputError
from monai_ext.io.tables import SCAN_COLUMNS, as_micrometres, first_spellings, read_table

COLUMNS = {**SCAN_COLUMNS, "date": ("visit date",)}
CLEAN = "patient,scan,date,axial_um\n007,a.vol,2026-03-01,3.87\n007,b.vol,,4\n"
CELLS = [
    {"patient": "007", "scan": "a.vol", "date": "2026-03-01", "axial_um": "3.87"},
    {"patient": "007", "scan": "b.vol", "axial_um": "4"},
]


def read(path, text=None):
    if text is not None:
        path.write_text(text, encoding="utf-8", newline="")
    return read_table(path, COLUMNS, required=["scan"])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Scan\n\n" + CLEAN.replace(",", "\t") + "\t\t\n",
        CLEAN.replace(",,", ", N/A ,").replace("\n", ",\n"),
        CLEAN.replace("patient,scan,date,axial_um", "PatientID,File name,Visit-date,Axial [μm]"),
        CLEAN.replace("\n007,b", "\npatient,scan,date,axial_um\n007,b"),
    ],
)
def test_text_as_people_save_it_reads_alike(tmp_path, text):
    assert [row.cells for row in read(tmp_path / "study.csv", text).rows] == CELLS


def test_a_columns_own_name_outweighs_other_wordings(tmp_path):
    table = read(tmp_path / "study.csv", "file,scan\nfirst visit,a.vol\n")
    assert (table.others, table.rows[0].cells["scan"]) == (["file"], "a.vol")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("scan", "eye", "no header row names 'scan'"),
        ("patient", "patinet", "line 1: unknown column 'patinet'; name it 'patient'"),
        ("axial_um", "axial_mm", "unknown column 'axial_mm'"),
        ("date", "Patient", "'patient' and 'Patient' both give"),
        ("b.vol", "-", "line 3: it gives no scan"),
        ("3.87", "3,87", "line 2: there are more cells"),
        ("3.87", "#REF!", "line 2: 'axial_um' holds the error"),
        ("3.87", '"3.87', "line 2 has a stray quotation mark"),
        (CLEAN.partition("\n")[2], "", "no rows below the header"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(InputError, match=rf"study\.csv.*{message}"):
        read(tmp_path / "study.csv", CLEAN.replace(old, new))


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    book, path = Workbook(), tmp_path / "study.xlsx"
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Visits")
    sheet.append([])
    sheet.append([None, "Patient", "Scan", "Date", "Axial µm"])
    sheet.append([None, 7, "a.vol", date(2026, 3, 1), 3.87])
    sheet.append([None, None, "b.vol", None, 4.0])
    sheet["B3"].number_format = "000"
    sheet.merge_cells("B3:B4")
    book.save(path)
    assert [row.cells for row in read(path).rows] == CELLS
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="'Visits' and 'Visits Copy' list scans"):
        read(path)
    sheet["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(InputError, match="spans more than"):
        read(path)
    with pytest.raises(InputError, match=r"study\.xlsx: is damaged"):
        read(path, CLEAN)


def test_numbers_and_patients_are_read_as_meant_or_refused():
    assert [as_micrometres(cell) for cell in ("3,87", "3.87 µm", "387E-2")] == [3.87] * 3
    with pytest.raises(ValueError, match="decimal or thousands"):
        as_micrometres("1,234")
    names = ["P01", "p01", "1-11", "11-1"]
    assert list(first_spellings(names).values()) == ["P01", "P01", "1-11", "11-1"]
    for pair in (["P-1", "p01"], ["7.0", "007"]):
        with pytest.raises(ValueError, match="may be one"):
            first_spellings(pair)

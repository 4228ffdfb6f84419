import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ext.cohort.table import as_text
from tests.cohort.fakes import write_scan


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

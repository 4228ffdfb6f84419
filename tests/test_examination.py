from datetime import date

import pytest

from monai_ext.examination import Examination


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (("X1", "Doe^Jo"), ("X2", "Doe^Jo"), False),
        (("00x-1 ", "Doe^Jo"), ("X1", "Married^Jo"), True),
        (("", "Doe^Jo^^"), ("X1", "jo doe"), True),
        (("Anonymous", "Doe^Jo"), ("anonymous", "Roe^Al"), False),
        (("0", "N/A", "1950-01-02"), ("", "", "19510102"), False),
        (("anon", "unknown^unknown"), ("X1", "Doe^Jo"), None),
        ((), (), None),
    ],
)
def test_patients_are_told_apart_only_by_what_both_headers_state(first, second, same):
    assert Examination(*first).is_same_patient(Examination(*second)) is same
    assert Examination(*second).is_same_patient(Examination(*first)) is same


def test_order_needs_both_dates():
    january, february = (Examination(date=date(2000, month, 1)) for month in (1, 2))
    assert (february.is_later(january), january.is_later(february)) == (True, False)
    assert january.is_later(january) is False
    assert january.is_later(Examination()) is None

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ext.geometry import Geometry, Spacing
from monai_ext.io.given import apply_given
from monai_ext.io.reading import read_scan
from tests.io.oct_files import codes, retina, write_dicom

SPACINGS = st.builds(Spacing, *(st.sampled_from([None, um, 2 * um]) for um in (2, 11, 120)))
EYES = st.sampled_from([None, "R", "L"])


@settings(max_examples=100, deadline=None, derandomize=True)
@given(SPACINGS, SPACINGS, EYES, EYES, st.booleans())
def test_each_fact_is_the_winners_if_it_has_one(stated, told, stated_eye, told_eye, overrule):
    geometry = apply_given(Geometry(stated, eye=stated_eye), told, told_eye, overrule=overrule)
    facts = [(*stated, stated_eye), (*told, told_eye)]
    winner, other = facts[::-1] if overrule else facts
    expected = [first or second for first, second in zip(winner, other, strict=True)]
    assert [*geometry.spacing, geometry.eye] == expected


def test_filling_in_leaves_a_complete_file_as_it_is_and_says_so(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", retina())
    same = read_scan(path, spacing_um=(4.01, 12), eye="R", overrule=False)
    assert same.geometry == read_scan(path).geometry
    other = read_scan(path, spacing_um=(4.76, 9.52), eye="L", overrule=False)
    assert (other.geometry.spacing, other.geometry.eye) == ((4, 12, 120), "R")
    assert (other.geometry.spacing_origin, codes(other)) == ("file", {"spacing_kept", "eye_kept"})


@pytest.mark.parametrize("pixel_spacing", [[1, 1], [0.012, 0.004]])
def test_a_spacing_that_is_not_believed_counts_as_missing(tmp_path, pixel_spacing):
    path = write_dicom(tmp_path / "a.dcm", retina(), measures={"PixelSpacing": pixel_spacing})
    scan = read_scan(path, spacing_um=(3, 10), overrule=False)
    assert (scan.geometry.spacing, codes(scan)) == ((3, 10, 120), {"spacing_mixed"})


def test_a_spacing_given_in_two_steps_is_not_called_the_scans_own():
    filled = apply_given(Geometry(Spacing()), Spacing(4, 10), None, overrule=False)
    assert not apply_given(filled, Spacing(lateral_um=12), None).flags

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ext.errors import InputError
from monai_ext.label_server.grading import bscans_with_layers, grade, updated
from monai_ext.label_server.segments import Segments
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Segmentation

SCHEME = LabelScheme(
    ("ILM", "OPL/ONL", "IS/OS", "BM"), {"IRF": ("ILM", "BM"), "PED": ("ILM", "BM")}
)
SEGMENTS = Segments().holding([SCHEME])
NAMES = list(SEGMENTS.names)
IRF, PED, CHECKED_LAYERS, CHECKED_LESIONS = 4, 5, 6, 7
ROWS = (9.5, 19.5, 59.5, 63.5)
CYST = np.s_[25:30, 5:9]


@pytest.fixture
def proposal():
    """Flat layers in 80×24×4, with a cyst inside the second layer of B-scans 1 and 2."""
    lesions = np.zeros((80, 24, 4), dtype=np.uint8)
    lesions[*CYST, 1:3] = 1
    rows = np.broadcast_to(np.float32(ROWS)[:, None, None], (4, 24, 4))
    return SEGMENTS.flatten(Segmentation(SCHEME, lesions, rows))


def graded(saved, *proposals, segments=SEGMENTS, in_editor=None):
    annotation = grade(saved, proposals, segments, in_editor=in_editor or segments.names)
    bscans = {name: np.flatnonzero(one.graded).tolist() for name, one in annotation.lesions.items()}
    bscans["layers"] = bscans_with_layers(annotation)
    return {name: indices for name, indices in bscans.items() if indices}


def test_labels_count_from_one_with_lesions_over_layers(proposal):
    assert list(SEGMENTS.results_of(SCHEME).values.values()) == [1, 2, 3, 4, 5]
    assert NAMES[3:] == ["IRF", "PED", "checked layers", "checked lesions"]
    assert proposal[[0, 10, 20, 25, 60, 64], 5, 1].tolist() == [0, 1, 2, IRF, 3, 0]


def test_untouched_output_and_blank_maps_grade_nothing(proposal):
    assert graded(proposal, proposal) == {}
    assert graded(np.zeros_like(proposal), proposal) == {}


def test_a_moved_boundary_grades_only_the_layers_of_its_bscan(proposal):
    saved = proposal.copy()
    saved[20:23, :4, 1] = 1
    saved[10:12, 20:, 3] = 0
    assert graded(saved, proposal) == {"layers": [1, 3]}
    boundaries = grade(saved, [proposal], SEGMENTS, in_editor=NAMES).boundaries
    assert boundaries["OPL/ONL"][:, 1].tolist() == [22.5] * 4 + [19.5] * 20
    assert boundaries["ILM"][:, 3].tolist() == [9.5] * 20 + [11.5] * 4


def test_painting_and_erasing_a_lesion_grades_only_that_class(proposal):
    saved = proposal.copy()
    saved[25:27, 5:9, 1] = 0
    saved[30:35, 12:15, 0] = PED
    saved[40, 3, 0] = 0  # A slip of the brush, erased.
    assert graded(saved, proposal) == {"IRF": [1], "PED": [0]}


def test_a_cleared_lesion_is_absent_only_where_checked(proposal):
    saved = np.where(proposal == IRF, 0, proposal)
    assert graded(saved, proposal) == {}
    saved[0, 0, 2] = CHECKED_LESIONS
    assert graded(saved, proposal) == {"IRF": [2], "PED": [2]}
    assert graded(saved, proposal, in_editor=set(NAMES) - {"PED"}) == {"IRF": [2]}


def test_a_mark_confirms_layers_without_moving_them(proposal):
    saved = proposal.copy()
    saved[2:5, 2:5, 1] = CHECKED_LAYERS
    assert graded(saved, proposal) == {"layers": [1]}
    boundaries = grade(saved, [proposal], SEGMENTS, in_editor=NAMES).boundaries
    assert [set(rows[:, 1]) for rows in boundaries.values()] == [{row} for row in ROWS]


def test_a_mark_over_the_retina_is_refused(proposal):
    saved = proposal.copy()
    saved[26, 6, 2] = CHECKED_LESIONS
    with pytest.raises(InputError, match="covers the retina on B-scan 2"):
        graded(saved, proposal)


def test_one_models_lesions_over_anothers_layers_grade_nothing(proposal):
    other = np.zeros_like(proposal)
    other[8:28, 7:12, :2] = IRF
    saved = np.where(other > 0, other, np.where(proposal == IRF, 0, proposal))
    assert graded(saved, proposal, other) == {}


def test_layers_need_all_their_segments(proposal):
    assert graded(np.where(proposal == 1, 0, proposal), proposal) == {}


def test_a_layer_that_the_model_found_absent_may_stay_absent(proposal):
    proposal[proposal == 3] = 2
    saved = proposal.copy()
    saved[20:23, :4, 1] = 1
    assert graded(saved, proposal) == {"layers": [1]}


def test_a_tall_lesion_hides_only_the_boundary_it_touches(proposal):
    saved = proposal.copy()
    saved[22:60, 15:18, 0] = PED
    saved[0, 0, 0] = CHECKED_LAYERS
    boundaries = grade(saved, [proposal], SEGMENTS, in_editor=NAMES).boundaries
    rows = np.stack(list(boundaries.values()))[..., 0]
    np.testing.assert_array_equal(rows[:, 16], [9.5, 19.5, np.nan, 63.5])
    np.testing.assert_array_equal(rows[:, 14], ROWS)


def test_a_later_save_keeps_the_bscans_it_does_not_grade(proposal):
    first, second = proposal.copy(), proposal.copy()
    first[20:23, :, :2] = 1
    first[40:42, :2, :2] = PED
    second[20:21, :, 1:3] = 1
    second[0, 0, 1] = CHECKED_LESIONS
    both = updated(
        *(grade(saved, [proposal], SEGMENTS, in_editor=NAMES) for saved in (first, second))
    )
    np.testing.assert_array_equal(both.boundaries["OPL/ONL"][0], [22.5, 20.5, 20.5, np.nan])
    assert both.lesions["PED"].graded.tolist() == [True, True, False, False]
    assert both.lesions["PED"].mask.sum(axis=(0, 1)).tolist() == [4, 0, 0, 0]


@settings(deadline=None, max_examples=25)
@given(st.permutations([*NAMES, "an empty extra"]))
def test_segments_are_matched_by_name_in_any_order(order):
    labels = np.arange(24, dtype=np.uint8).reshape(4, 3, 2) % (len(NAMES) + 1)
    exported = np.uint8([0, *(order.index(name) + 1 for name in NAMES)])[labels]
    np.testing.assert_array_equal(SEGMENTS.relabel(exported, order), labels)


@pytest.mark.parametrize(
    ("names", "message"), [(["IRF", "drusen"], "'drusen' is unknown"), (["IRF"], "value 2")]
)
def test_unknown_segments_are_refused(names, message):
    with pytest.raises(InputError, match=message):
        SEGMENTS.relabel(np.uint8([[[1, 2]]]), names)


def test_segments_grow_without_changing_a_value(proposal):
    finer = LabelScheme(("ILM", "OPL/ONL", "ELM", "IS/OS", "BM"), {"SHRM": ("ELM", "BM")})
    grown = SEGMENTS.holding([LabelScheme((), {"fluid": ()}), finer])
    assert grown.names == (*NAMES, "SHRM", "fluid")
    rows = np.broadcast_to(np.float32([*ROWS[:2], 50, *ROWS[2:]])[:, None, None], (5, 24, 4))
    result = Segmentation(finer, np.uint8(proposal == IRF), rows)
    expected = np.where(proposal == IRF, grown.values["SHRM"], proposal)
    np.testing.assert_array_equal(grown.results_of(finer).flatten(result), expected)
    assert graded(expected, expected, segments=grown) == {}
    assert graded(expected, proposal, segments=grown) == {"SHRM": [1, 2]}
    with pytest.raises(InputError, match="the boundaries ELM, which a bundle lacks"):
        Segments().holding([finer]).holding([SCHEME])


def test_fluid_is_judged_as_one_with_its_parts(proposal):
    fluid_only = LabelScheme((), {"fluid": ()})
    segments = SEGMENTS.holding([LabelScheme((), {"SRF": ()}), fluid_only])
    assert segments.results_of(fluid_only).names == ("fluid", "IRF", "SRF")
    fluid, proposal[30:34, 10:14, 1] = segments.values["fluid"], PED
    other = np.zeros_like(proposal)
    other[27:32, 7:12, 1] = fluid
    assert graded(np.where(other, other, proposal), proposal, other, segments=segments) == {}

    first, second = proposal.copy(), proposal.copy()
    first[40, 3, :2], second[41, 3, 1] = IRF, fluid
    assert graded(first, proposal, other, segments=segments) == {
        key: [0, 1] for key in ["IRF", "SRF", "fluid"]
    }
    saves = (grade(s, [proposal], segments, in_editor=segments.names) for s in (first, second))
    lesions = updated(*saves).lesions
    assert lesions["IRF"].graded.tolist() == [True, False, False, False]
    assert lesions["fluid"].mask.sum(axis=(0, 1)).tolist() == [1, 21, 0, 0]
    without_srf = set(segments.names) - {"SRF"}
    assert graded(first, proposal, segments=segments, in_editor=without_srf) == {"IRF": [0, 1]}

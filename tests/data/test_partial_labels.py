"""What coarse and missing labels still teach."""

import numpy as np
import pytest

from monai_ext.data.boundary_limits import boundary_limits
from monai_ext.data.cases import BoundaryFile, DukeCase, FileCase
from monai_ext.data.graded_scheme import graded_scheme
from monai_ext.data.phantom import simulated_cases
from monai_ext.errors import InputError
from monai_ext.schemes import DUKE_BOUNDARIES, LabelScheme
from tests.wet_amd import SCHEME, SPACING_UM, wet_bscan


@pytest.mark.parametrize("seed", range(5))
def test_the_true_boundaries_lie_within_the_limits_of_true_outlines(seed):
    _, rows, masks = wet_bscan(seed)
    shallowest, deepest = boundary_limits(masks, SCHEME, SPACING_UM[0])
    truth = np.array(list(rows.values()))
    assert not ((truth < shallowest - 1) | (truth > deepest + 1)).any()
    assert np.sum(deepest[-1] - shallowest[-1] < 5) > 10


def narrowed(cases, lesions=SCHEME.lesions):
    return graded_scheme(SCHEME.boundaries, lesions, cases=cases)


def test_dukes_labels_alone_give_dukes_scheme(tmp_path):
    scheme = narrowed([DukeCase(patient="1", scan=tmp_path)])
    assert scheme == LabelScheme(list(DUKE_BOUNDARIES), {"fluid": ["ILM", "IB-RPE"]})


def test_a_region_widens_to_the_boundaries_that_are_graded(tmp_path):
    layers = BoundaryFile(tmp_path / "layers.png", ["ILM", "IB-RPE", "BM"])
    case = FileCase(patient="1", scan=tmp_path, boundaries=layers, lesions={"PED": [], "SRF": []})
    assert narrowed([case]).lesions == {"SRF": ["ILM", "IB-RPE"], "PED": ["IB-RPE", "BM"]}


def test_classes_that_nothing_grades_are_left_out_unless_names_seem_wrong():
    graded, ungraded = simulated_cases(1), simulated_cases(1, labelled=False)
    assert list(narrowed(graded + ungraded).lesions) == ["IRF", "SRF", "PED", "SHRM"]
    assert narrowed(ungraded).lesions == {}
    assert list(narrowed(graded, {"fluid": ["ILM", "BM"]}).lesions) == ["fluid"]
    assert list(narrowed(graded, {"fliud": ["ILM", "BM"]}).lesions) == ["fliud"]


def test_a_scheme_takes_own_boundaries_but_no_misspelt_ones():
    assert list(LabelScheme(["ILM", "BM", "CSI"]).layer_labels) == ["ILM to BM", "BM to CSI"]
    for name in ("ilm", "IS-OS", "IBRPE"):
        with pytest.raises(InputError, match="is probably"):
            LabelScheme([name, "BM"])

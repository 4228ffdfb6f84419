import numpy as np
import pytest

from monai_ext.geometry import Geometry
from monai_ext.metrics.wet_amd import WetAMDProtocol, jumps
from monai_ext.volume import Annotation, LesionGrading, Segmentation
from tests.wet_amd import SCHEME

EVERYWHERE = np.ones((600, 1), dtype=bool)


def figures(lesions, annotation, valid=EVERYWHERE):
    rows = np.linspace(10, 80, 10)[:, None, None] * EVERYWHERE
    metric, result = WetAMDProtocol(), Segmentation(SCHEME, lesions, rows)
    case = metric.compare(result, annotation, Geometry())
    return metric.summarise([case | metric.compare_screened(result, annotation, valid, ~valid)])


def test_bm_error_and_elevation_follow_the_outline():
    outline, lesions = np.zeros((2, 100, 600, 1), dtype=np.uint8)
    outline[50:91, 100:200], outline[70:75, 300:400] = 1, 1
    lesions[60, 100:200], lesions[61:65, 100:200] = 4, 2
    graded = {"elevation": LesionGrading(outline > 0, np.ones(1, dtype=bool))}
    found = figures(lesions, Annotation(lesions=graded, diagnosis="CNV"))
    assert (found["bm_error_um"], found["bm_columns"]) == (pytest.approx(38.7), 92)
    assert found["elevation_dice"] == pytest.approx(2 * 16 / (16 + 41 + 5))


def test_a_step_is_a_jump_and_a_steep_slope_is_not():
    columns = np.arange(600.0)[:, None]
    assert not jumps(4 * columns, 15)
    assert jumps(16.0 * (np.abs(columns - 300) < 20), 15)


@pytest.mark.parametrize(("count", "over"), [(24, False), (52, True)])
def test_false_lesions_and_lost_centres_have_their_limits(count, over):
    lesions, valid = np.zeros((100, 600, 1), dtype=np.uint8), EVERYWHERE.copy()
    lesions[40, :count], valid[280 : 280 + count] = 1, False
    assert figures(lesions, Annotation(diagnosis="NORMAL"))["false_lesions"] == over
    assert figures(lesions, Annotation(diagnosis="CNV"), valid)["centre_lost"] == over

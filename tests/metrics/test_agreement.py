import numpy as np
import pytest

from monai_ext.geometry import Geometry, Spacing
from monai_ext.io.duke_labels import read_duke_annotation
from monai_ext.metrics.boundary_error import BoundaryError
from monai_ext.metrics.containment import LesionContainment
from monai_ext.metrics.overlap import LesionOverlap
from monai_ext.metrics.thickness_error import CentralThicknessError
from monai_ext.metrics.violations import TopologyViolations
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Annotation, LesionGrading, Segmentation

SCHEME = LabelScheme(["ILM", "BM"], {"fluid": ["ILM", "BM"]})
GEOMETRY = Geometry(Spacing(3.87, 11.0, 120.0))
ROWS = np.broadcast_to(np.float32([2, 8])[:, None, None], (2, 6, 3))
DRY = np.zeros((10, 6, 3), np.uint8)


def test_an_offset_of_one_row_is_the_axial_spacing():
    annotation = Annotation({"ILM": ROWS[0] + 1, "BM": np.where([1, 0, 0], ROWS[1] - 1, np.nan)})
    figures = BoundaryError().compare(Segmentation(SCHEME, DRY, ROWS), annotation, GEOMETRY)
    assert figures["mad_um"] == figures["mad_um/BM"] == pytest.approx(3.87)
    assert figures["graded_columns/BM"] == 6
    unscaled = BoundaryError().compare(Segmentation(SCHEME, DRY, ROWS), annotation, Geometry())
    assert unscaled["mad_rows"] == 1
    assert "mad_um" not in unscaled


def test_mad_pools_columns_and_then_averages_boundaries():
    cases = [
        {"mad_rows/ILM": 1, "graded_columns/ILM": 30, "mad_rows/BM": 6, "graded_columns/BM": 1},
        {"mad_rows/ILM": 5, "graded_columns/ILM": 10},
    ]
    assert BoundaryError().summarise(cases) == {"mad_rows/ILM": 2, "mad_rows/BM": 6, "mad_rows": 4}


def test_overlap_counts_graded_bscans_of_united_classes_and_empty_cases_apart():
    rng = np.random.default_rng(0)
    predicted, cysts, detachment = rng.random((3, *DRY.shape)) > 0.6
    graded = np.array([True, True, False])
    parts = {"IRF": LesionGrading(cysts, graded), "SRF": LesionGrading(detachment, graded | True)}
    segmentation, metric = Segmentation(SCHEME, np.uint8(predicted)), LesionOverlap()
    wet = metric.compare(segmentation, Annotation(lesions=parts), GEOMETRY)
    found, reference = predicted[..., :2], (cysts | detachment)[..., :2]
    dice = 2 * (found & reference).sum() / (found.sum() + reference.sum())
    assert wet["dice/fluid"] == pytest.approx(dice)
    assert wet["jaccard/fluid"] == pytest.approx(dice / (2 - dice))
    assert metric.compare(segmentation, Annotation(lesions={"IRF": parts["IRF"]}), GEOMETRY) == {}
    empty = Annotation(lesions={"fluid": LesionGrading(DRY > 0, graded)})
    dry = metric.compare(segmentation, empty, GEOMETRY)
    assert "dice/fluid" not in dry
    overall = metric.summarise([wet, dry])
    assert overall["dice/fluid"] < dice
    assert overall["dice_where_present/fluid"] == pytest.approx(dice)
    flooded = dry | {"predicted_voxels/fluid": 101}
    assert metric.summarise([wet, dry, flooded])["empty_cases_with_prediction/fluid"] == 1


def test_finer_classes_are_merged_where_only_their_union_was_graded():
    predicted = np.random.default_rng(0).integers(0, 4, DRY.shape, dtype=np.uint8)
    segmentation = Segmentation(LabelScheme(lesions={"IRF": [], "PED": [], "SRF": []}), predicted)
    grading = LesionGrading(predicted % 2 == 1, np.ones(3, dtype=bool))
    annotation = Annotation(lesions={"fluid": grading})
    assert LesionOverlap().compare(segmentation, annotation, GEOMETRY)["dice/fluid"] == 1


def test_containment_pools_graded_voxels():
    metric, cases = LesionContainment(), []
    for marked_rows in ([0, 1, 2, 3], [7]):
        mask = DRY > 0
        mask[marked_rows, 0] = True
        annotation = Annotation(lesions={"fluid": LesionGrading(mask, np.arange(3) == 1)})
        cases.append(metric.compare(Segmentation(SCHEME, DRY, ROWS), annotation, GEOMETRY))
    assert [case["contained/fluid"] for case in cases] == [0.5, 1]
    assert metric.summarise(cases) == {"contained/fluid": pytest.approx(0.6)}


def test_central_thickness_is_compared_within_half_a_millimetre():
    ascans, bscans = np.ogrid[-60:61, -6:7]
    too_thick = np.where(np.hypot(ascans * 11.0, bscans * 120.0) <= 500, 2, 30)
    rows = np.float32([0 * too_thick, 50 + 0 * too_thick])
    annotation = Annotation({"ILM": rows[0], "BM": np.where(bscans % 2, np.nan, 50 + too_thick)})
    segmentation, metric = Segmentation(SCHEME, DRY, rows), CentralThicknessError()
    figures = metric.compare(segmentation, annotation, GEOMETRY)
    assert list(figures.values()) == pytest.approx([-7.74, 7.74])
    assert metric.compare(segmentation, annotation, Geometry()) == {}


def test_violations_are_counted():
    rows, lesions = ROWS.copy(), DRY.copy()
    rows[0, 5, 2] = 9
    lesions[[1, 2, 7, 8], 0, 0] = 1
    figures = TopologyViolations().compare(Segmentation(SCHEME, lesions, rows), None, GEOMETRY)
    assert figures == {"boundary_crossings": 1, "misplaced_lesion_voxels": 2}


def test_the_second_duke_grader_gets_the_known_scores(real_data):
    cases, metrics = [], (BoundaryError(), LesionOverlap())
    for subject in (1, 3, 5):
        path = real_data / "duke-dme" / f"Subject_0{subject}.mat"
        first, second = (read_duke_annotation(path, grader) for grader in (1, 2))
        drawn = Segmentation(
            LabelScheme(list(second.boundaries), SCHEME.lesions),
            np.uint8(second.lesions["fluid"].mask),
            np.stack(list(second.boundaries.values())),
        )
        cases.append({k: v for m in metrics for k, v in m.compare(drawn, first, GEOMETRY).items()})
    assert metrics[0].summarise(cases)["mad_um"] == pytest.approx(7.82, abs=0.01)
    assert metrics[1].summarise(cases)["dice/fluid"] == pytest.approx(0.729, abs=0.001)

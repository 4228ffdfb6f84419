import numpy as np
import pytest
import torch
from monai.metrics import compute_average_surface_distance, compute_hausdorff_distance
from scipy.ndimage import gaussian_filter

from monai_ext.engines.size_agreement import SizeAgreement
from monai_ext.geometry import Geometry, Spacing
from monai_ext.metrics.overlap import LesionOverlap
from monai_ext.metrics.surface_distance import SurfaceDistance, surface_voxels
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Annotation, LesionGrading, Segmentation

SHAPE, GEOMETRY = (30, 20, 8), Geometry(Spacing(4.0, 10.0, 100.0))


def box(top, bottom):
    mask = np.zeros(SHAPE, dtype=bool)
    mask[top:bottom, 5:15, 2:6] = True
    return mask


def compare(metric, predicted, reference, *, graded=range(8), geometry=GEOMETRY):
    segmentation = Segmentation(LabelScheme(lesions={"fluid": []}), predicted.astype(np.uint8))
    annotation = Annotation(lesions={"fluid": LesionGrading(reference, np.isin(range(8), graded))})
    return metric.compare(segmentation, annotation, geometry)


def test_a_sheet_moved_by_three_rows_is_three_rows_away():
    figures = compare(SurfaceDistance(), box(13, 14), box(10, 11))
    assert figures["hd95_voxels/fluid"] == figures["asd_voxels/fluid"] == 3
    assert [figures["hd95_mm/fluid"], figures["asd_mm/fluid"]] == pytest.approx([0.012, 0.012])


@pytest.mark.parametrize("seed", range(3))
def test_random_lesions_agree_with_monai_and_jaccard_with_dice(seed):
    masks = (
        gaussian_filter(np.random.default_rng(seed).normal(size=(2, *SHAPE)), (0, 2, 2, 1)) > 0.05
    )
    figures = compare(SurfaceDistance(), *masks) | compare(LesionOverlap(), *masks)
    pair, options = torch.from_numpy(masks)[:, None, None], {"spacing": (0.004, 0.01, 0.1)}
    hausdorff = compute_hausdorff_distance(*pair, True, percentile=95, **options)
    average = compute_average_surface_distance(*pair, True, **options)
    assert figures["hd95_mm/fluid"] == pytest.approx(hausdorff.item(), rel=1e-4)
    assert figures["asd_mm/fluid"] == pytest.approx(average.item(), rel=1e-4)
    dice = figures["dice/fluid"]
    assert figures["jaccard/fluid"] == pytest.approx(dice / (2 - dice))


def test_the_surface_in_a_single_bscan_is_the_outline():
    assert len(surface_voxels(box(10, 16)[..., 3:4])) == 6 * 10 - 4 * 8


def test_empty_cases_are_counted_and_not_averaged():
    metric, empty = SurfaceDistance(), box(0, 0)
    pairs = [(box(13, 14), box(10, 11)), (empty, box(3, 9)), (box(3, 9), empty), (empty, empty)]
    overall = metric.summarise([compare(metric, *pair) for pair in pairs])
    assert overall["asd_voxels/fluid"] == 3
    assert overall["surface_cases/fluid"] == overall["surface_empty_prediction/fluid"] == 1
    assert overall["surface_empty_reference/fluid"] == 2


@pytest.mark.parametrize("metric", [SurfaceDistance(), SizeAgreement()])
def test_sparse_grading_has_no_surface_or_size(metric):
    assert compare(metric, box(3, 9), box(4, 9), graded=[2, 5]) == {}
    assert metric.summarise([{}]) == {}


def test_unknown_spacing_gives_voxels_only():
    flat = {"geometry": Geometry(Spacing(4.0, 10.0))}
    assert not any("mm" in key for key in compare(SurfaceDistance(), box(3, 9), box(4, 9), **flat))
    assert compare(SizeAgreement(), box(3, 9), box(4, 9), **flat) == {}


def test_sizes_are_compared_by_bias_limits_and_correlation():
    metric, row_nl = SizeAgreement(), 10 * 4 * (4 * 10 * 100) / 1e6
    cases = [compare(metric, box(2, 2 + 2 * rows), box(2, 2 + rows)) for rows in (1, 2, 3)]
    assert cases[0]["reference_volume_nl/fluid"] == pytest.approx(row_nl)
    overall = metric.summarise(cases)
    assert overall["volume_nl_bias/fluid"] == pytest.approx(2 * row_nl)
    assert overall["volume_nl_upper_limit/fluid"] == pytest.approx((2 + 1.96) * row_nl)
    assert overall["volume_nl_pearson/fluid"] == pytest.approx(1)
    assert overall["area_mm2_bias/fluid"] > 0
    assert set(metric.summarise(cases[:1])) == {"volume_nl_bias/fluid", "area_mm2_bias/fluid"}

import numpy as np
import pytest

from monai_ext.data.phantom import simulated_cases
from monai_ext.data.prepared import prepare_cases
from monai_ext.engines.mask_teacher import _labels_of, complete_masks, load_mask_teacher
from monai_ext.schemes import LabelScheme

SCHEME = LabelScheme(lesions={"IRF": [], "SRF": [], "HRF": []})
KNOWN = np.array([True, True, False])


@pytest.fixture
def votes():
    shares = np.zeros((3, 60, 40), dtype=np.uint8)
    shares[0, 5:15, :20] = shares[1, 25:30, :20] = shares[0, 50:55, 30:] = 255
    return shares


def test_graded_fluid_keeps_its_outline_and_is_parted(votes):
    lesions, graded = np.zeros_like(votes), KNOWN.copy()
    lesions[:2, 8:34, 5:10] = lesions[:2, 40:44, 5:10] = 200
    outline = lesions[0].copy()
    complete_masks(lesions, graded, votes, known=KNOWN, scheme=SCHEME)
    assert np.array_equal(lesions.max(axis=0), outline)
    assert not lesions[1, 8:19].any()
    assert not lesions[0, 21:34].any()
    assert lesions[:2, 40:44, 5:10].all(), "an overlooked pool stays of either kind"


def test_only_ungraded_known_classes_are_taught_and_not_around_an_outline(votes):
    lesions, graded = np.zeros_like(votes), np.array([False, True, False])
    lesions[0, 8:12, 2:6] = 255
    complete_masks(lesions, graded, votes, known=KNOWN, scheme=SCHEME)
    assert graded.tolist() == [True, True, False]
    assert not lesions[1:].any()
    assert lesions[0, 50:55, 30:].all()
    assert np.count_nonzero(lesions[0, :, :9]) == 16


@pytest.mark.parametrize(
    ("name", "teacher", "labels"),
    [("fluid", ["PED", "IRF", "SRF"], [2, 3]), ("SRF", ["fluid"], [1]), ("fluid", ["IRF"], [])],
)
def test_classes_are_matched_through_their_union(name, teacher, labels):
    assert _labels_of(name, LabelScheme(lesions={known: [] for known in teacher})) == labels


def test_the_2d_model_labels_a_whole_volume_on_the_3d_grid(tmp_path):
    spacing_um, scheme = (7.74, 22.66), LabelScheme(lesions={"IRF": [], "SRF": []})
    eye = {"first_seed": 2, "shape": (248, 256, 3), "spacing_um": (*spacing_um, 123)}
    places = {"scheme": scheme, "spacing_um": spacing_um, "cache_dir": tmp_path}
    teacher = load_mask_teacher("sd_retinanet", spacing_um=spacing_um)
    (truth,) = prepare_cases(simulated_cases(1, **eye), **places)
    (taught,) = prepare_cases(simulated_cases(1, labelled=False, **eye), teacher=teacher, **places)
    assert taught.lesions_graded.all()
    assert not taught.supervision.any()
    first, second = (case.lesions > 127 for case in (truth, taught))
    assert 2 * (first & second).sum() / (first.sum() + second.sum()) > 0.7

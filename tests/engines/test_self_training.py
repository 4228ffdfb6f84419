import numpy as np

from monai_ext.data.graded_scheme import graded_scheme
from monai_ext.data.phantom import simulated_cases
from monai_ext.data.prepared import Supervision, prepare_cases
from monai_ext.data.withheld_labels import without_labels
from monai_ext.engines.self_training import load_teacher
from tests.wet_amd import SCHEME, SPACING_UM


def test_the_shipped_model_teaches_all_that_a_lab_did_not_grade(tmp_path):
    whole = simulated_cases(1, first_seed=900, shape=(320, 200, 1), spacing_um=(*SPACING_UM, 120))
    masks_alone = without_labels(whole, hidden=["layers", "SRF", "PED", "SHRM", "drusen"])
    teacher = load_teacher("sd_retinanet", spacing_um=SPACING_UM)
    assert (
        graded_scheme(SCHEME.boundaries, SCHEME.lesions, cases=masks_alone, teacher=teacher)
        == SCHEME
    )
    settings = {"scheme": SCHEME, "spacing_um": SPACING_UM, "cache_dir": tmp_path}
    (truth,), (taught,) = (
        prepare_cases(whole, **settings),
        prepare_cases(masks_alone, teacher=teacher, **settings),
    )
    assert taught.supervision.tolist() == [Supervision.LESIONS]
    assert taught.lesions_graded.all()
    np.testing.assert_array_equal(taught.lesions[0, 0], truth.lesions[0, 0])
    assert np.isfinite(taught.rows).mean() > 0.9
    assert np.nanmean(np.abs(taught.rows - truth.rows)) < 1.2


def test_a_model_of_another_kind_or_grid_is_no_teacher(caplog):
    assert load_teacher("sd_retinanet", spacing_um=(3.87, 6.0)) is None
    assert "cannot teach" in caplog.text

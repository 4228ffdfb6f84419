import numpy as np
import pytest
import torch

from monai_ext.transforms.outer_retina import SettleOuterRetinad
from tests.wet_amd import SCHEME, SPACING_UM, wet_bscan


def settled(rows, chances):
    planes = np.float32([chances.get(name, np.zeros((288, 200))) for name in SCHEME.lesions])
    lines = torch.tensor(np.array(list(rows.values())))[..., None]
    data = {
        "pred": torch.from_numpy(np.concatenate([1 - planes.sum(axis=0)[None], planes]))[..., None],
        "pred_rows": lines,
        "pred_spread": torch.ones_like(lines),
    }
    found = SettleOuterRetinad("pred", SCHEME, SPACING_UM)(data)["pred"][1:, ..., 0].numpy() > 0.5
    return dict(zip(SCHEME.lesions, found, strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_lesions_of_uncertain_class_get_the_one_that_their_place_permits(seed):
    _, rows, masks = wet_bscan(seed)
    fluid, raised = 0.45 * (masks["IRF"] | masks["SRF"]), 0.3 * (masks["PED"] | masks["SHRM"])
    found = settled(
        rows, {"IRF": fluid, "SRF": fluid, "PED": raised, "SHRM": raised, "drusen": raised}
    )
    for name in ("IRF", "SRF", "SHRM"):
        np.testing.assert_array_equal(found[name], masks[name])
    assert found["PED"][masks["PED"]].mean() > 0.97
    assert not found["drusen"].any()


def test_a_narrow_elevation_is_a_druse_whatever_the_network_calls_it():
    _, rows, _ = wet_bscan(0)
    lift = 12 * (np.abs(np.arange(200) - 15) < 5)
    rows = {name: line - lift * (name != "BM") for name, line in rows.items()}
    depth = np.arange(288)[:, None]
    found = settled(rows, {"PED": (depth >= rows["OB-RPE"]) & (depth < rows["BM"]) & (lift > 0)})
    assert not found["PED"][:, :30].any()
    assert found["drusen"][:, 15].sum() >= rows["BM"][15] - rows["IB-RPE"][15]

import numpy as np
import pytest
import torch
from monai.transforms import Compose, RandGaussianNoised

from monai_ext.errors import InputError
from monai_ext.schemes import DUKE_BOUNDARIES, LabelScheme
from monai_ext.transforms.affine import RandAffineCropd, Warp
from monai_ext.transforms.artefacts import (
    RandBlankMargind,
    RandObstructionsd,
    RandShading,
    RandSpeckle,
)
from monai_ext.transforms.detachments import RandDetachmentd
from monai_ext.transforms.edema import RandEdemad

SCHEME = LabelScheme(DUKE_BOUNDARIES, {"fluid": ("ILM", "IB-RPE"), "drusen": ("IB-RPE", "BM")})
DEPTH = np.arange(260)[:, None]


def arrays(sample):
    return {key: np.asarray(value) for key, value in sample.items()}


def smooth_retina():
    """A uniformly bright retina, whose first lesion mask is the layer below IPL/INL."""
    offsets = np.array([0, 8, 28, 38, 46, 66, 76, 84])[:, None]
    rows = (150 + offsets + 6 * np.sin(np.arange(150) / 25)).astype(np.float32)
    image = 0.8 * ((rows[0] <= DEPTH) & (rows[-1] > DEPTH))[None]
    layer = (rows[2] <= DEPTH) & (rows[3] > DEPTH)
    return {"image": np.float32(image), "rows": rows, "lesions": np.float32([layer, 0 * layer])}


@pytest.mark.parametrize("seed", range(12))
def test_warped_boundaries_agree_with_warped_masks(seed):
    transform = RandAffineCropd(
        size=(128, 96), rotation=0.2, shear=(0.2, 0.2), scale=(1.3, 1.3), shift=(0.1, 0.3), sag=0.2
    )
    sample = arrays(transform.set_random_state(seed)(smooth_retina()))
    assert sample["image"].shape == sample["inside"].shape == (1, 128, 96)
    for mask, boundary in ((sample["image"][0] > 0.4, 0), (sample["lesions"][0] > 0.5, 2)):
        columns = np.flatnonzero(np.isfinite(sample["rows"]).all(axis=0))[2:-2]
        assert len(columns) > 20
        edges = mask.argmax(axis=0)[columns] - 0.5
        assert np.abs(edges - sample["rows"][boundary, columns]).max() <= 1.25


def test_gaps_folds_and_points_outside_become_ungraded():
    rows = np.full((1, 20), 5, dtype=np.float32)
    rows[0, 8] = np.nan
    shifted = Warp(np.eye(2), np.array([0, 2.0]), (10, 20)).lines(rows)
    assert np.flatnonzero(np.isnan(shifted)).tolist() == [0, 1, 10]
    assert np.isnan(Warp(np.eye(2), np.array([5.0, 0]), (10, 20)).lines(rows)).all()
    cliff = np.where(np.arange(20) < 10, 8, 0)[None].astype(np.float32)
    folded = Warp(np.array([[1, 0], [0.5, 1]]), np.zeros(2), (10, 20)).lines(cliff)[0]
    assert np.isnan(folded[11:13]).all()
    assert (folded[6], folded[16]) == (8, 0)


@pytest.mark.parametrize("kind", [RandEdemad, RandDetachmentd])
@pytest.mark.parametrize("seed", range(8))
def test_painted_pathology_keeps_image_and_labels_in_step(kind, seed):
    before = smooth_retina()
    before["lesions"] *= 0
    before["rows"][3, 70:75] = np.nan
    after = arrays(kind(scheme=SCHEME, prob=1).set_random_state(seed)(before))
    rows = after["rows"]
    assert not before["lesions"].any()
    assert np.nanmax(np.abs(rows - before["rows"])) > 1
    assert np.isnan(rows[3, 70:75]).all()
    assert not (np.diff(rows, axis=0) < -1e-3).any()
    np.testing.assert_allclose(rows[-1], before["rows"][-1], atol=1e-3)
    assert np.nanmedian(np.abs((after["image"][0] > 0.4).argmax(axis=0) - rows[0])) < 1
    for mask, (top, bottom) in zip(after["lesions"] > 0.5, SCHEME.lesion_regions, strict=True):
        assert not (mask & ((rows[top] - 1.5 > DEPTH) | (rows[bottom] + 1.5 < DEPTH))).any()


@pytest.mark.parametrize(
    "transform",
    [
        RandEdemad(scheme=SCHEME, prob=1),
        RandDetachmentd(scheme=SCHEME, prob=1),
        RandObstructionsd(),
    ],
)
def test_bscans_without_boundaries_are_left_alone(transform):
    sample = smooth_retina()
    sample["rows"] *= np.nan
    np.testing.assert_array_equal(transform(sample)["image"], sample["image"])


def test_artefacts_change_the_image_only():
    sample = smooth_retina()
    obstructed = arrays(RandObstructionsd().set_random_state(1)(sample))
    assert (obstructed["image"] != sample["image"]).any()
    np.testing.assert_array_equal(obstructed["rows"], sample["rows"])
    image = torch.from_numpy(sample["image"])
    for transform in (RandSpeckle(prob=1, std=0.1), RandShading(prob=1, strength=0.5)):
        changed = transform.set_random_state(1)(image)
        assert changed.dtype == image.dtype
        assert 0.8 < np.corrcoef(changed.flatten(), image.flatten())[0, 1] < 1


@pytest.mark.parametrize("seed", range(4))
def test_a_blank_margin_has_no_retina_boundaries_or_lesions(seed):
    before = smooth_retina()
    after = arrays(RandBlankMargind().set_random_state(seed)(before))
    blank = np.isnan(after["rows"]).all(axis=0)
    assert blank[[0, -1]].any()
    assert after["image"][..., blank].max() < 0.3
    assert not after["lesions"][..., blank].any()
    for key, value in before.items():
        np.testing.assert_array_equal(after[key][..., ~blank], value[..., ~blank])


def test_edge_crops_reach_past_the_graded_columns():
    sample = smooth_retina()
    sample["rows"][:, np.r_[:50, 100:150]] = np.nan
    still = {"size": (128, 40), "rotation": 0, "shear": (0, 0), "scale": (1, 1), "shift": (0, 0)}
    middle, edge = (arrays(RandAffineCropd(**still, edge_share=share)(sample)) for share in (0, 1))
    assert np.isfinite(middle["rows"]).mean() > 0.9
    assert np.isnan(edge["rows"]).all()
    assert edge["inside"].mean() > 0.9


def test_stock_transforms_chain_with_ours_under_any_keys():
    keys = ("scan", "lines", "masks")
    sample = dict(zip(keys, smooth_retina().values(), strict=True))
    painters = (kind(keys, scheme=SCHEME, prob=1) for kind in (RandEdemad, RandDetachmentd))
    chain = Compose([RandGaussianNoised("scan", prob=1, std=0.02), *painters])
    after = chain.set_random_state(0)(sample)
    assert set(after) == set(keys)
    assert (after["lines"][0].numpy() < sample["lines"][0] - 5).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": np.full((1, 260, 150), 200, dtype=np.float32)}, r"scaled to \[0, 1\]"),
        ({"rows": np.zeros((8, 20), dtype=np.float32)}, r"\(S, W\)"),
    ],
)
def test_other_scales_and_shapes_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        RandEdemad(scheme=SCHEME, prob=1)(smooth_retina() | change)


def test_boundaries_of_ones_own_move_with_the_tissue():
    scheme = LabelScheme(["hyaloid", *DUKE_BOUNDARIES, "CSI"], SCHEME.lesions)
    before = smooth_retina()
    before["rows"] = np.vstack([before["rows"][0] - 9, before["rows"], before["rows"][-1] + 15])
    rows = RandEdemad(scheme=scheme, prob=1).set_random_state(3)(before)["rows"].numpy()
    assert (rows[1] < before["rows"][1] - 5).any()
    np.testing.assert_allclose(rows[1] - rows[0], 9, atol=0.05)
    np.testing.assert_allclose(rows[-1], before["rows"][-1], atol=0.05)

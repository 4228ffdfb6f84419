import numpy as np
import pytest
import torch
from monai.transforms import Compose

from monai_ext.data.patch_batches import PatchBatches
from monai_ext.data.prepared import PreparedCase
from monai_ext.errors import InputError
from monai_ext.transforms.affine import RandAffineCropd


def case(folder, depth, graded, *, marked=True, weight=1.0, taught=False):
    """Each B-scan is as bright as its lesion, which moves from one to the next."""
    lesions = np.zeros((depth, 1, 60, 90), dtype=np.uint8)
    for index in range(depth):
        lesions[index, 0, 20:28, 10 + 5 * index : 18 + 5 * index] = 255
    by_person = np.isin(range(depth), graded)
    flags = (by_person | taught)[:, None]
    labels = lesions * (flags & marked)[..., None, None]
    folder.mkdir()
    arrays = {"image": lesions[:, 0], "lesions": labels, "lesions_graded": flags}
    for name, array in (arrays | {"supervision": by_person.astype(int)}).items():
        np.save(folder / f"{name}.npy", array)
    return PreparedCase(folder, weight)


def batches(*cases, **options):
    crop = RandAffineCropd(
        size=(24, 32), rotation=0.1, shear=(0.2, 0), scale=(1.2, 1.2), shift=(0, 0)
    )
    settings = {"depth": 3, "labelled": 4, "unlabelled": 2, **options}
    return PatchBatches(cases, transform=Compose([crop]), restyle=Compose([]), **settings)


def test_sparse_labels_stay_on_their_bscans(tmp_path):
    dataset, positions = batches(case(tmp_path / "a", 12, graded=[4, 9])), set()
    for step in range(5):
        batch = dataset[step]
        assert batch["image"].shape == batch["lesions"].shape == (6, 1, 24, 32, 3)
        assert batch["graded"].sum(dim=(1, 2)).tolist() == [1, 1, 1, 1, 0, 0]
        torch.testing.assert_close(
            batch["lesions"], batch["image"] * batch["graded"][:, :, None, None]
        )
        assert (batch["lesions"][:2, 0, 11:13, 15:17].amax(dim=(1, 2, 3)) > 0).all()
        positions |= set(batch["graded"].nonzero()[:, 2].tolist())
    assert positions == {0, 1, 2}


@pytest.mark.parametrize("graded", [[4], []])
def test_a_teachers_labels_fill_the_other_bscans_and_move_with_them(tmp_path, graded):
    batch = batches(case(tmp_path / "a", 12, graded, taught=True), unsteady_share=1)[0]
    assert batch["graded"][:4].all()
    assert batch["graded"][4:].sum() >= 4
    torch.testing.assert_close(batch["lesions"], batch["image"] * batch["graded"][:, :, None, None])


@pytest.mark.parametrize("step", [0, 1, 2, 4])
@pytest.mark.parametrize("anchor", [0, 5, 11])
def test_a_patch_holds_its_bscan_and_others_at_the_drawn_step(tmp_path, step, anchor):
    dataset = batches(case(tmp_path / "a", 12, graded=[anchor]), bscan_steps=[step])
    for seed in range(6):
        bscans = dataset._around(anchor, 12, np.random.default_rng(seed))
        assert anchor in bscans
        assert np.abs(np.diff(bscans)).tolist() == [step, step]


def test_a_short_volume_is_repeated_but_graded_once(tmp_path):
    batch = batches(case(tmp_path / "a", 1, graded=[0]))[0]
    torch.testing.assert_close(batch["image"][..., 0], batch["image"][..., 2])
    assert batch["graded"].sum(dim=(1, 2)).tolist() == [1, 1, 1, 1, 0, 0]


def test_labelled_patches_depend_on_the_step_and_seed_alone(tmp_path):
    dense = case(tmp_path / "a", 6, graded=range(6))
    expected = batches(dense)[3]["image"][:4]
    assert torch.equal(batches(dense, unlabelled=0)[3]["image"], expected)
    assert not torch.equal(batches(dense)[4]["image"][:4], expected)
    assert not torch.equal(batches(dense, seed=1)[3]["image"][:4], expected)


def test_some_patches_leave_the_retina(tmp_path):
    dense = case(tmp_path / "a", 3, graded=range(3))

    def blank_patches(share):
        image = batches(dense, labelled=20, lesion_share=0, anywhere_share=share)[0]["image"]
        return int((image.amax(dim=(1, 2, 3, 4)) == 0).sum())

    assert blank_patches(1) > blank_patches(0)


def test_cases_are_drawn_by_weight(tmp_path):
    sparse = case(tmp_path / "a", 6, graded=[2], weight=1e-9)
    assert batches(sparse, case(tmp_path / "b", 6, graded=range(6)))[0]["graded"][:4].all()


def test_labels_without_any_lesion_are_refused(tmp_path):
    with pytest.raises(InputError, match="no training case has a marked lesion"):
        batches(case(tmp_path / "a", 3, graded=[1], marked=False))

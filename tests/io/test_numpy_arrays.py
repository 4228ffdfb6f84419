import itertools

import numpy as np
import pytest

from monai_ext.io.discovery import discover
from monai_ext.io.reading import read_scan
from tests.io.oct_files import refusal
from tests.io.sample import retina

IMAGE = retina()


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_a_volume_may_have_its_axes_in_any_order(tmp_path, axes):
    np.save(tmp_path / "a.npy", IMAGE.transpose(axes)[None] / 255)
    assert np.array_equal(read_scan(tmp_path / "a.npy").image, IMAGE)


def test_a_bscan_with_colour_channels_is_not_three_bscans(tmp_path):
    for array, depth in (IMAGE[..., 0], 1), (IMAGE[..., [0, 0, 0]], 1), (IMAGE[..., :3], 3):
        np.save(tmp_path / "a.npy", array)
        assert np.array_equal(read_scan(tmp_path / "a.npy").image, IMAGE[..., :depth])


def test_other_arrays_are_passed_over_and_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "scan.npz", label=IMAGE > 99, image=IMAGE)
    np.savez(tmp_path / "boundaries.npz", names=["ILM"], rows=np.ones((1, 5, 64)))
    np.save(tmp_path / "scan_mask.npy", IMAGE // 100)
    np.save(tmp_path / "losses.npy", np.ones(9))
    np.save(tmp_path / "objects.npy", IMAGE.astype(object))
    (source,), passed_over = discover([tmp_path])
    assert np.array_equal(read_scan(source).image, IMAGE)
    assert len(passed_over) == 4
    assert "object" in refusal(tmp_path / "objects.npy")

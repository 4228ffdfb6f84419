import numpy as np
import pytest
import torch

from monai_ext.errors import InputError
from monai_ext.layer_maps import confine_lesion_map, layer_map
from monai_ext.schemes import DUKE_BOUNDARIES, LabelScheme
from monai_ext.topology import TopologyEngine, order_boundaries
from monai_ext.transforms.topology import CorrectTopology, CorrectTopologyd

SCHEME = LabelScheme(DUKE_BOUNDARIES, {"IRF": ("ILM", "IS/OS"), "PED": ("IB-RPE", "BM")})
HEIGHT = 40


def random_prediction(seed):
    """Crossing, coincident, whole-numbered and out-of-image boundaries, with stray lesions."""
    torch.manual_seed(seed)
    rows = torch.rand(3, 8, 11).sort(dim=1).values * 50 - 5 + torch.randn(3, 8, 11) * 4
    rows[0] = rows[0].round()
    return rows, (torch.randn(3, 3, HEIGHT, 11) * 3).softmax(dim=1)[:, 1:]


def test_ordering_uses_corrected_neighbours():
    rows = torch.tensor([5.0, 9.0, 3.0]).view(1, 3, 1)
    assert order_boundaries(rows).flatten().tolist() == [3, 3, 3]


@pytest.mark.parametrize("seed", range(10))
def test_ordering_only_lifts_keeps_the_deepest_and_is_idempotent(seed):
    rows, _ = random_prediction(seed)
    ordered = order_boundaries(rows)
    assert (ordered.diff(dim=1) >= 0).all()
    assert (ordered <= rows).all()
    assert ordered[:, -1].equal(rows[:, -1])
    assert order_boundaries(ordered).equal(ordered)


@pytest.mark.parametrize("seed", range(10))
def test_factors_are_a_binary_partition_with_confined_lesions(seed):
    topology = TopologyEngine(SCHEME)(*random_prediction(seed))
    assert set(topology.factors.unique().tolist()) == {0, 1}
    assert (topology.factors.sum(dim=1) == 1).all()
    for lesion, (top, bottom) in enumerate(SCHEME.lesion_regions):
        bscan, row, column = topology.lesions[:, lesion].nonzero().T
        assert len(row)
        assert (topology.rows[bscan, top, column] <= row).all()
        assert (row < topology.rows[bscan, bottom, column]).all()


def test_a_layer_one_pixel_thick_survives():
    rows = torch.arange(10.0, 18.0).view(1, 8, 1)
    factors = TopologyEngine(SCHEME)(rows, torch.zeros(1, 2, HEIGHT, 1)).factors
    assert factors.sum(dim=(0, 2, 3)).tolist() == [10, *[1] * 7, 23, 0, 0]


@pytest.mark.parametrize("seed", range(5))
def test_label_maps_follow_the_engine(seed):
    rows, lesions = random_prediction(seed)
    engine = TopologyEngine(SCHEME)
    topology = engine(rows, lesions)
    ordered = topology.rows.permute(1, 2, 0).numpy()

    def as_labels(masks):
        return ((masks[:, 0] > 0.5) + 2 * (masks[:, 1] > 0.5)).permute(1, 2, 0).byte().numpy()

    confined = confine_lesion_map(as_labels(lesions), ordered, SCHEME)
    np.testing.assert_array_equal(confined, as_labels(topology.lesions))
    regions = engine(rows, 0 * lesions).factors.argmax(dim=1) % 8
    np.testing.assert_array_equal(layer_map(ordered, HEIGHT), regions.permute(1, 2, 0))


def test_the_transform_corrects_volumes_and_keeps_their_types():
    rows, lesions = random_prediction(0)
    expected = TopologyEngine(SCHEME)(rows, lesions)
    edit = {"rows": rows.movedim(0, -1).numpy(), "lesions": lesions.movedim(0, -1).numpy() > 0.5}
    corrected = CorrectTopologyd(SCHEME)(edit)
    assert corrected["lesions"].dtype == bool
    np.testing.assert_array_equal(corrected["rows"], expected.rows.movedim(0, -1))
    np.testing.assert_array_equal(corrected["lesions"], expected.lesions.movedim(0, -1))
    assert CorrectTopology(SCHEME)(rows[1], lesions[1])[1].equal(expected.lesions[1])


def test_the_transform_refuses_other_schemes_and_gaps():
    rows, lesions = random_prediction(0)
    with pytest.raises(InputError, match="8 boundaries"):
        CorrectTopology(SCHEME)(rows[0, :5], lesions[0])
    with pytest.raises(InputError, match="finite"):
        CorrectTopology(SCHEME)(rows[0] * torch.nan, lesions[0])


@pytest.mark.parametrize(
    ("boundaries", "lesions"),
    [
        (["BM", "ILM"], {}),
        (["ILM", "RPE"], {}),
        (["ILM", "BM"], {"PED": ["OB-RPE", "BM"]}),
        (["ILM", "BM"], {"IRF": ["BM", "ILM"]}),
    ],
)
def test_impossible_schemes_are_refused(boundaries, lesions):
    with pytest.raises(InputError):
        LabelScheme(boundaries, lesions)

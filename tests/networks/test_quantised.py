import pickle

import pytest
import torch

from monai_ext.geometry import Spacing
from monai_ext.inference.bundles import load_segmenter
from monai_ext.networks.backbones import CompactUNet
from monai_ext.networks.quantised import QuantisedUNet, can_quantise
from monai_ext.simulator.eye import simulate_eye

pytestmark = pytest.mark.skipif(
    not can_quantise(CompactUNet(), torch.device("cpu"), torch.float32), reason="needs AVX2"
)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("options", [{}, {"stride": (4, 2), "context": (2, 4)}])
@torch.no_grad()
def test_integers_give_nearly_the_same_features_even_with_dead_channels(options, dtype):
    torch.manual_seed(0)
    unet = CompactUNet(channels=(16, 24, 32), depths=(1, 0, 1), **options)
    images = torch.nn.functional.avg_pool2d(torch.rand(4, 1, 66, 50), 3, 1) ** 2
    for norm in [layer for layer in unet.modules() if isinstance(layer, torch.nn.BatchNorm2d)]:
        norm.weight.uniform_(-2, 2)[0], norm.bias.normal_(0, 0.3)[0], norm.momentum = 0, -1, 1
    unet(images)
    expected, quantised = unet.eval()(images), QuantisedUNet(unet, dtype)
    features = quantised(images)
    assert features.dtype == dtype
    assert (features - expected).std() < 0.15 * expected.std()
    assert features[2:3].equal(quantised(images[2:3]))


def test_the_shipped_model_in_integers_agrees_with_float32_and_survives_pickling():
    scan, _ = simulate_eye(shape=(320, 200, 2), spacing=Spacing(3.87, 22.66, 200), seed=1)
    fast, plain = (load_segmenter("sd_retinanet", device="cpu", amp=amp) for amp in (True, False))
    found, expected = fast(scan), plain(scan)
    assert 0 < abs(found.rows - expected.rows).mean() < 0.05
    assert (found.lesions != expected.lesions).sum() < 0.03 * (expected.lesions > 0).sum()
    fast.inferer = pickle.loads(pickle.dumps(fast.inferer))
    assert (fast(scan).rows == found.rows).all()

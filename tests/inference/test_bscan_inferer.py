import copy

import pytest
import torch
from monai.networks.nets import UNet

from monai_ext.geometry import Spacing
from monai_ext.inference.bands import find_bands
from monai_ext.inference.bscan_inferer import BScanInferer
from monai_ext.inference.bundles import load_segmenter
from monai_ext.networks.backbones import CompactUNet
from monai_ext.networks.decoding import locate_boundaries
from monai_ext.networks.frozen import FrozenNetwork
from monai_ext.networks.sd_retinanet import SDRetinaNet
from monai_ext.schemes import LabelScheme
from monai_ext.simulator.eye import simulate_eye

SCHEME = LabelScheme(["ILM", "IS/OS", "BM"], {"IRF": ["ILM", "IS/OS"], "SRF": ["IS/OS", "BM"]})
SMALL = {"channels": (8, 8), "depths": (0, 1)}


@pytest.fixture(scope="module")
def network():
    return load_segmenter("sd_retinanet", device="cpu").network.eval()


@pytest.fixture(scope="module")
def images():
    """Seven working B-scans, of which some are padded, one is blank and one is mostly dim."""
    scan = simulate_eye(shape=(400, 90, 7), spacing=Spacing(3.87, 22.66, 100), seed=1).scan
    images = load_segmenter("sd_retinanet").preprocessing({"image": scan})["image"].as_tensor()
    images[0, :, :3, 1] = images[0, :13, -20:, 2] = images[0, :9, :, 3] = images[..., 4] = 0
    brightest = int(images[0, :, :, 5].mean(dim=1).argmax())
    images[0, : brightest - 8, :, 5].clamp_(max=0.3)
    return images[None]


@pytest.mark.parametrize(
    ("backbone", "options"),
    [
        (lambda: CompactUNet(**SMALL), {}),
        (lambda: CompactUNet(**SMALL, stride=(4, 2)), {"head_channels": 4}),
        (lambda: CompactUNet(**SMALL), {"scheme": LabelScheme(["ILM", "BM"], {})}),
        (lambda: UNet(2, 1, 4, (4, 8), (2,)), {}),
    ],
)
def test_any_backbone_gives_what_its_own_logits_say(backbone, options):
    torch.manual_seed(0)
    network = SDRetinaNet(backbone=backbone(), **{"scheme": SCHEME} | options).eval()
    image = torch.rand(2, 1, 45, 37)
    found = BScanInferer(amp=False, batch_size=2)(image.movedim(0, -1)[None], network)
    with torch.no_grad():
        boundary_logits, lesion_logits = network.logits(image)
    rows, spread = locate_boundaries(boundary_logits)
    expected = {"rows": rows, "spread": spread, "lesions": lesion_logits.softmax(dim=1)}
    for name, tolerance in {"rows": 0.01, "spread": 0.01, "lesions": 0.04}.items():
        actual = found[name][0].movedim(-1, 0).float()
        torch.testing.assert_close(actual, expected[name], atol=tolerance, rtol=0)


def test_batches_give_what_single_bscans_do_in_fewer_passes(network, images, monkeypatch):
    passes, predict = [], FrozenNetwork.__call__
    monkeypatch.setattr(FrozenNetwork, "__call__", lambda *a: passes.append(1) or predict(*a))
    alone = BScanInferer(amp=False)(images, network)
    single_passes = len(passes)
    batched = BScanInferer(amp=False, batch_size=6)(images, network)
    torch.testing.assert_close(batched, alone, atol=0.03, rtol=0)
    assert len(passes) - single_passes < single_passes
    assert alone["lesions"][0, 1:].max() > 0.9


def test_a_band_that_cuts_the_retina_is_widened(network, images):
    dim = images[..., 5:6]
    (band,) = find_bands(dim[0].movedim(-1, 0)[:, 0], trim_padding=True)
    assert BScanInferer()(dim, network)["rows"][0, 0].median() < band.rows.start


def test_training_the_network_changes_the_next_prediction(network, images):
    network, inferer = copy.deepcopy(network), BScanInferer()
    with torch.inference_mode():
        assert inferer(images[..., :1], network)["lesions"][0, 1].mean() < 0.5
    bias = network.lesion_head.output.bias.data
    bias.view(6, -1)[1] += 100
    assert inferer(images[..., :1], network)["lesions"][0, 1].max(dim=0).values.min() == 1

import numpy as np
import onnxruntime
import pytest
import torch

from monai_ext.cli import main
from monai_ext.geometry import Spacing
from monai_ext.inference.bundles import load_segmenter
from monai_ext.inference.export import BoundariesAndFactors
from monai_ext.io.reading import read_scan
from monai_ext.simulator.eye import simulate_eye
from monai_ext.volume import Scan


@pytest.fixture(scope="module", params=["sd_retinanet", "fluid_3d"])
def exported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    assert main(["export", request.param, "-o", str(folder)]) == 0
    return load_segmenter(request.param, device="cpu"), folder


def assert_exports_agree(segmenter, folder, scan):
    bscans = segmenter.preprocessing({"image": scan})["image"].as_tensor()[0].movedim(-1, 0)
    if segmenter.scheme.boundaries:
        image, network = bscans[:, None], BoundariesAndFactors(segmenter.network)
    else:
        image, network = bscans.permute(1, 2, 0)[None, None].contiguous(), segmenter.network
    with torch.no_grad():
        expected, scripted = network.eval()(image), torch.jit.load(folder / "model.ts")(image)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    from_onnx = session.run(None, {"image": image.numpy()})
    if not segmenter.scheme.boundaries:
        expected, scripted = [expected], [scripted]
    for outputs in (scripted, from_onnx):
        for actual, wanted in zip(outputs, expected, strict=True):
            assert actual.shape == wanted.shape
            # A pixel on a threshold, or a column's median row, may fall either way.
            assert np.isclose(actual, wanted, atol=0.02).mean() > 0.99


def test_exports_agree_with_pytorch_at_another_size(exported):
    scan = simulate_eye(shape=(200, 130, 3), spacing=Spacing(7.3, 21.0, 120.0)).scan
    assert_exports_agree(*exported, scan)


def test_exports_agree_with_pytorch_on_a_real_scan(exported, real_data):
    scan = read_scan(real_data / "duke-dme" / "Subject_01.mat")
    assert_exports_agree(*exported, Scan(scan.image[..., 28:32], scan.geometry))

import pytest
import torch

from monai_ext.networks.backbones import CompactUNet
from monai_ext.networks.sd_retinanet import SDRetinaNet
from monai_ext.schemes import LabelScheme

SCHEME = LabelScheme(boundaries=("ILM", "BM"), lesions={"IRF": ("ILM", "BM")})


@pytest.mark.parametrize("stride", [(2, 1), (4, 2), (1, 3)])
def test_each_pixel_of_a_features_cell_has_its_own_channel(stride):
    backbone = CompactUNet(channels=(4, 4), depths=(0, 0), stride=stride)
    network = SDRetinaNet(backbone=backbone, scheme=SCHEME).eval()
    head = network.boundary_head.output
    head.weight.data.zero_()
    head.bias.data = torch.arange(head.out_channels, dtype=torch.float32)

    boundaries, lesions = network.logits(torch.rand(1, 1, 21, 13))

    cells = head.bias.view(1, 2, *stride)
    assert torch.equal(boundaries, cells.repeat(1, 1, 21, 13)[..., :21, :13])
    assert lesions.shape == (1, 2, 21, 13)
    assert (lesions.argmax(dim=1) == 0).all()

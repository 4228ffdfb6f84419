"""Exporting a bundle's network to TorchScript and ONNX."""

import io
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from monai_ext.errors import InputError, writing_to
from monai_ext.extras import needing
from monai_ext.inference.bundles import load_segmenter
from monai_ext.io.atomic import replacing
from monai_ext.networks.decoding import locate_boundaries
from monai_ext.networks.sd_retinanet import SDRetinaNet

BSCAN_AXES = {0: "batch", 2: "rows", 3: "columns"}
VOLUME_AXES = {**BSCAN_AXES, 4: "bscans"}


class BoundariesAndFactors(nn.Module):
    """SD-RetinaNet as inference decodes it: ordered rows ``(N, S, W)`` and spatial factors."""

    def __init__(self, network: SDRetinaNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        boundary_logits, lesion_logits = self.network.logits(image)
        rows, _ = locate_boundaries(boundary_logits)
        topology = self.network.engine(rows, lesion_logits.softmax(dim=1)[:, 1:])
        return topology.rows, topology.factors


def export_bundle(bundle: str | Path, output_dir: str | Path) -> list[Path]:
    """Write the network as ``model.ts`` and ``model.onnx``, for working-grid images of any size."""
    with needing("export"):
        import onnx  # noqa: F401 (PyTorch writes the graph with it)
    paths = [Path(output_dir, name) for name in ("model.ts", "model.onnx")]
    if existing := next((path for path in paths if path.exists()), None):
        raise InputError(f"{existing}: it exists already; choose another folder")
    network = load_segmenter(bundle, device="cpu").network.eval()
    if isinstance(network, SDRetinaNet):
        network, example = BoundariesAndFactors(network).eval(), torch.zeros(2, 1, 70, 50)
        axes = {"image": BSCAN_AXES, "rows": {0: "batch", 2: "columns"}, "factors": BSCAN_AXES}
    else:
        example = torch.zeros(2, 1, 70, 50, 5)
        axes = {"image": VOLUME_AXES, "logits": VOLUME_AXES}
    scripted, graph = io.BytesIO(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.jit.save(torch.jit.script(network), scripted)
        torch.onnx.export(
            network,
            (example,),
            graph,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=list(axes)[1:],
            dynamic_axes=axes,
            dynamo=False,
        )
    with writing_to(Path(output_dir)), replacing(paths[0]) as first, replacing(paths[1]) as second:
        first.write_bytes(scripted.getbuffer())
        second.write_bytes(graph.getbuffer())
    return paths

"""Running SD-RetinaNet over the B-scans of a volume."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from monai.inferers.inferer import Inferer
from torch import Tensor
from torch.nn import functional

from monai_ext.inference.bands import Band, find_bands
from monai_ext.inference.threads import share_out
from monai_ext.networks.decoding import lean_on_sure_columns
from monai_ext.networks.frozen import FrozenNetwork
from monai_ext.networks.sd_retinanet import SDRetinaNet
from monai_ext.transforms.predictions import Prediction, batch_prediction
from monai_ext.transforms.working_grid import working_bscans

# A GPU takes B-scans with about this many pixels in all at once, which bounds its memory.
GPU_BATCH_PIXELS = 2**22


class BScanInferer(Inferer):
    """Predict each B-scan of working images ``(N, 1, h, w, D)`` on its own.

    The network sees only the band of rows that holds tissue, and a wider one if the retina that it
    finds reaches the band's edge. The prediction is on the CPU, whatever the device.

    Args:
        amp: Whether to use reduced precision where the device gains from it; see `FrozenNetwork`.
        trim_padding: Hide blank rows and columns at the edges, which would shift the network's
            strides and so move lesions by a few percent.
        batch_size: How many B-scans are predicted at once. By default each core of a CPU takes
            one, and a GPU as many as hold four million pixels.
    """

    def __init__(
        self, *, amp: bool = True, trim_padding: bool = True, batch_size: int | None = None
    ) -> None:
        self.amp = amp
        self.trim_padding = trim_padding
        self.batch_size = batch_size
        self._frozen: FrozenNetwork | None = None

    def __call__(self, inputs: Tensor, network: SDRetinaNet) -> Prediction:  # type: ignore[override]
        volumes = working_bscans(inputs)
        bscans, frozen = volumes.flatten(0, 1), self._freeze(network)
        count, height, width = bscans.shape
        # From NumPy, which claims large pages: they fill ten times as fast.
        shape = (count, 1 + len(network.engine.tops), height, width)
        lesions = torch.from_numpy(np.zeros(shape, dtype=np.float16))
        lines = torch.empty((count, 2, network.boundary_count, width))
        fitting = 1 if bscans.is_cpu else max(GPU_BATCH_PIXELS // (height * width), 1)
        parts = (part.split(self.batch_size or fitting) for part in (bscans, lesions, lines))
        batches = list(zip(*parts, strict=True))

        def predict(indices: Iterator[int]) -> None:
            with torch.inference_mode(), torch.autocast("cpu", enabled=False):
                for index in indices:
                    self._predict(frozen, *batches[index])

        share_out(predict, len(batches), device=bscans.device)
        return batch_prediction(lesions, *lines.unbind(dim=1), volumes=len(volumes))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_frozen": None}  # Packed weights can be neither copied nor pickled.

    def _freeze(self, network: SDRetinaNet) -> FrozenNetwork:
        frozen = self._frozen
        if frozen is None or not frozen.is_copy_of(network, amp=self.amp):
            frozen = self._frozen = FrozenNetwork(network, amp=self.amp)
        return frozen

    def _predict(
        self, network: FrozenNetwork, bscans: Tensor, lesions: Tensor, lines: Tensor
    ) -> None:
        """Fill in the `lesions` ``(n, 1 + K, h, w)`` and `lines` ``(n, 2, S, w)`` of a batch."""
        lesions[:, 0] = 1
        bands = find_bands(bscans, trim_padding=self.trim_padding)
        while bands:
            alike = defaultdict(list)
            for band in bands:
                alike[band.height, _round_up(band.width, network.backbone.multiple[1])].append(band)
            bands = [
                wider
                for group in alike.values()
                for wider in _predict_alike(network, group, bscans, lesions, lines)
            ]


def _predict_alike(
    network: FrozenNetwork, bands: Sequence[Band], bscans: Tensor, lesions: Tensor, lines: Tensor
) -> list[Band]:
    """Predict bands of one padded size, and return wider ones for those that prove too tight."""
    rows_step, columns_step = network.backbone.multiple
    size = _round_up(bands[0].height, rows_step), _round_up(bands[0].width, columns_step)
    # A power of two, as a GPU plans its convolutions anew for every shape.
    images = bscans.new_zeros((1 << (len(bands) - 1).bit_length(), 1, *size))
    for image, band in zip(images[:, 0], bands, strict=False):
        image[: band.height, : band.width] = bscans[band.bscan, band.rows, band.columns]
    found, again = network(images, bands[0].height), []
    owner, row, column = found.pixels.numpy()
    for index, band in enumerate(bands):
        rows, spread = (line[index, None, :, : band.width] for line in (found.rows, found.spread))
        rows = lean_on_sure_columns(rows, spread) + band.rows.start
        if (wider := band.holding(rows)) != band:
            again.append(wider)
            continue
        margins = band.columns.start, bscans.shape[2] - band.columns.stop
        lines[band.bscan] = functional.pad(torch.cat([rows, spread]), margins, mode="replicate")
        own = np.flatnonzero((owner == index) & (row < band.height) & (column < band.width))
        places = (row[own] + band.rows.start) * bscans.shape[2] + column[own] + band.columns.start
        chances = found.chances.half()[:, torch.from_numpy(own)]
        lesions[band.bscan].flatten(1)[:, torch.from_numpy(places)] = chances
    return again


def _round_up(length: int, multiple: int) -> int:
    return length + -length % multiple

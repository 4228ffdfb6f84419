"""From a scan's own grid to the working grid on which networks run.

A working image is float32 ``(1, h, w, D)`` from 0 to 1. Its metadata says how to go back.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.config.type_definitions import KeysCollection, NdarrayOrTensor
from monai.data.meta_tensor import MetaTensor
from monai.transforms.transform import MapTransform, Transform
from monai.utils.misc import ImageMetaKey
from torch import Tensor
from torch.nn import functional

from monai_ext.errors import InputError
from monai_ext.geometry import rescale_coordinates
from monai_ext.margins import imaged_rows, remove_margins
from monai_ext.scan_tensor import GEOMETRY_KEY, geometry_of
from monai_ext.volume import Scan

# These size the working grid of a scan without spacing. No measurement ever uses them.
USUAL_FIELD_UM = (1920.0, 6000.0)
USUAL_ROW_UM = 3.87
USUAL_TISSUE_SHARE = 0.19
SMALLEST_SIDE = 16
# These quantiles of a B-scan, its background and its brightest tissue, go to these grey levels.
LEVEL_QUANTILES = (0.2, 0.997)
WORKING_LEVELS = (12, 230)
SMALLEST_CONTRAST = 24
# A patch that is brighter than this on average, at the working levels, is tissue.
TISSUE_LEVEL = 80
# Noise and changes of contrast keep an image's brightest value within these shares of its scale.
BRIGHTEST_SHARES = (0.02, 2.0)
MAX_WORKING_PIXELS = 4_000_000  # Of one B-scan. The widest devices' 26 × 12 mm need 3.6 million.
# A scan may be enlarged freely up to this many voxels, and beyond them by at most this factor.
FREE_WORKING_VOXELS, MAX_ENLARGEMENT = 20_000_000, 16
# PyTorch resizes four uint8 channels in little more time than one.
RESIZED_AT_ONCE = 4
SOURCE_SHAPE, SOURCE_AFFINE = "source_shape", "source_affine"
SCAN_KEY = "source_scan"


class Grid(NamedTuple):
    """An image's ``(H, W, D)`` and its affine."""

    shape: tuple[int, ...]
    affine: np.ndarray

    @classmethod
    def of(cls, image: MetaTensor) -> Grid:
        return cls(tuple(image.shape[1:]), np.asarray(image.affine))

    def resized(self, shape: Sequence[int]) -> Grid:
        """The same field in another number of voxels."""
        zooms = np.divide(self.shape, shape)
        resizing = np.diag([*zooms, 1])
        resizing[:3, 3] = rescale_coordinates(0, zooms)  # type: ignore[arg-type]
        return Grid(tuple(shape), self.affine @ resizing)

    def matches(self, other: Grid) -> bool:
        return self.shape == other.shape and np.allclose(self.affine, other.affine, atol=1e-6)


def plain(tensor: NdarrayOrTensor) -> Tensor:
    """The values without metadata, which MONAI would copy in every operation."""
    return tensor.as_tensor() if isinstance(tensor, MetaTensor) else torch.as_tensor(tensor)


def _is_scaled_to(image: Tensor, scale: float) -> bool:
    """Whether values from 0 to `scale` are a fair account of an image. NaN is not."""
    by_memory = image.permute(*sorted(range(image.ndim), key=image.stride, reverse=True))
    darkest, brightest = (float(value) / scale for value in by_memory.aminmax())
    in_range = BRIGHTEST_SHARES[0] <= brightest <= BRIGHTEST_SHARES[1] and darkest > -brightest / 2
    return in_range or darkest == brightest == 0


def working_bscans(images: Tensor) -> Tensor:
    """Check a batch of working images ``(N, 1, h, w, D)``, and view it as ``(N, D, h, w)``."""
    images = plain(images)
    if images.ndim != 5 or images.shape[1] != 1:
        raise InputError(
            "expected a batch (N, 1, rows, A-scans, B-scans) from ToWorkingGridd, "
            f"not the shape {tuple(images.shape)}"
        )
    if not images.is_floating_point() or not _is_scaled_to(images, 1):
        raise InputError(
            f"expected intensities from 0 to 1, as from ToWorkingGridd, not {_span(images)}; "
            "remove the transform that rescales them"
        )
    return images[:, 0].movedim(-1, 1).float()


def _span(image: Tensor) -> str:
    return f"from {image.min():.3g} to {image.max():.3g}"


def resize_bscans(bscans: Tensor, size: Sequence[int]) -> Tensor:
    """Resize ``(N, C, H, W)`` bilinearly, averaging when shrinking."""
    return functional.interpolate(bscans, size=tuple(size), mode="bilinear", antialias=True)


def normalise_levels(bscan: np.ndarray) -> np.ndarray:
    """Give a uint8 B-scan the working contrast, whatever the device's and the scan's brightness."""
    counts = np.bincount(bscan[::2, ::2].ravel(), minlength=256)
    counts[0] = 0  # Margins and padding.
    cumulative = counts.cumsum()
    low, high = np.searchsorted(cumulative, np.multiply(LEVEL_QUANTILES, cumulative[-1]))
    gain = (WORKING_LEVELS[1] - WORKING_LEVELS[0]) / max(high - low, SMALLEST_CONTRAST)
    table = ((np.arange(256) - low) * gain + WORKING_LEVELS[0]).round().clip(0, 255)
    return table.astype(np.uint8).take(bscan)


def _resample(bscans: Sequence[np.ndarray], size: Sequence[int]) -> list[np.ndarray]:
    """Resize and normalise B-scans whose margins are black."""
    resized = resize_bscans(torch.from_numpy(np.stack(bscans))[None], size)[0]
    return [normalise_levels(bscan) for bscan in resized.numpy()]


def likely_depth_um(image: np.ndarray) -> float:
    """The usual depth of a scan ``(H, W, D)``, or less if it is short and cropped to the retina."""
    (coarse,) = _resample([remove_margins(image[..., image.shape[2] // 2])], (124, 32))
    share = max(float(np.median((coarse > TISSUE_LEVEL).mean(axis=0))), USUAL_TISSUE_SHARE)
    # The share grows more slowly than the magnification, as cropping also removes background.
    cropped_um = USUAL_FIELD_UM[0] * (USUAL_TISSUE_SHARE / share) ** 1.5
    return min(max(cropped_um, len(image) * USUAL_ROW_UM), USUAL_FIELD_UM[0])


def likely_field_um(image: np.ndarray) -> tuple[float, float]:
    """The usual depth and width of a scan ``(H, W, D)``, grown by the padding around it."""
    height, width, depth = image.shape
    first, stop = imaged_rows(image[..., depth // 2])
    if len(shown := np.flatnonzero(first < stop)):
        image = image[first[shown].min() : stop[shown].max(), shown[0] : shown[-1] + 1]
    return likely_depth_um(image) * height / len(image), USUAL_FIELD_UM[1] * width / image.shape[1]


class ToWorkingGrid(Transform):
    """Resample each B-scan, and give it the working contrast.

    Args:
        spacing_um: The network's axial and lateral spacing.
    """

    def __init__(self, spacing_um: Sequence[float]) -> None:
        if np.shape(spacing_um) != (2,) or not min(spacing_um) > 0:
            raise InputError(f"the working spacing must be two distances, not {spacing_um}")
        self.spacing_um = tuple(spacing_um)

    def __call__(self, image: NdarrayOrTensor, scan: Scan | None = None) -> MetaTensor:
        """Make the working image of ``(1, H, W, D)`` with values from 0 to 255, or from 0 to 1.

        Args:
            scan: Its source. Unless the pixels have changed since, their margins are known.
        """
        image = image if isinstance(image, MetaTensor) else MetaTensor(image)
        if ImageMetaKey.FILENAME_OR_OBJ in image.meta and GEOMETRY_KEY not in image.meta:
            raise InputError(
                f"{image.meta[ImageMetaKey.FILENAME_OR_OBJ]}: its axes and spacing are unknown; "
                "load it with reader='monai_ext.io.OCTReader'"
            )
        if image.ndim != 4 or len(image) != 1 or not image.numel():
            raise InputError(
                f"expected the shape (1, rows, A-scans, B-scans), not {tuple(image.shape)}"
            )
        levels, geometry = _grey_levels(plain(image)[0]), geometry_of(image)
        if scan is None or not np.array_equal(scan.image, levels):
            scan = Scan(levels, geometry)
        bscans = self.resample(scan)
        pixels = torch.from_numpy(np.divide(bscans, 255, dtype=np.float32)).movedim(0, -1)[None]
        source = Grid.of(image)
        working = MetaTensor(pixels, meta=dict(image.meta))
        working.meta |= {SOURCE_SHAPE: np.array(source.shape), SOURCE_AFFINE: source.affine}
        working.affine = torch.from_numpy(source.resized(pixels.shape[1:]).affine)
        return working

    def resample(self, scan: Scan) -> np.ndarray:
        """The working B-scans as uint8 ``(D, h, w)``, as training stores them."""
        height, width, depth = scan.image.shape
        axial_um, lateral_um, _ = scan.geometry.spacing
        likely_um = (0.0, 0.0) if axial_um and lateral_um else likely_field_um(scan.image)
        field_um = (
            height * axial_um if axial_um else likely_um[0],
            width * lateral_um if lateral_um else likely_um[1],
        )
        size = np.rint(np.divide(field_um, self.spacing_um)).astype(int).clip(SMALLEST_SIDE)
        _check_working_size(scan.image.shape, (*size.tolist(), depth))
        image = np.empty((depth, *size), dtype=np.uint8)
        for first in range(0, depth, RESIZED_AT_ONCE):
            indices = range(first, min(first + RESIZED_AT_ONCE, depth))
            cleared = [remove_margins(scan.image[..., i], scan.imaged.of(i)) for i in indices]
            for index, bscan in zip(indices, _resample(cleared, size.tolist()), strict=True):
                image[index] = bscan
        return image


def _check_working_size(source: Sequence[int], working: Sequence[int]) -> None:
    most_voxels = max(FREE_WORKING_VOXELS, MAX_ENLARGEMENT * math.prod(source))
    if math.prod(working[:2]) > MAX_WORKING_PIXELS or math.prod(working) > most_voxels:
        before, after = ("×".join(map(str, shape)) for shape in (source, working))
        raise InputError(
            f"its {before} voxels would become {after} at the model's resolution; "
            "check the spacing, or export the scan at full size"
        )


def _grey_levels(image: Tensor) -> np.ndarray:
    if image.dtype == torch.uint8:
        return image.cpu().numpy()
    image = image.detach().cpu().float()
    for scale in (1, 255):
        if _is_scaled_to(image, scale):
            return (image * (255 / scale)).round_().clamp_(0, 255).byte().numpy()
    raise InputError(f"expected intensities from 0 to 255 or from 0 to 1, not {_span(image)}")


class ToWorkingGridd(MapTransform):
    """Dictionary version of `ToWorkingGrid`. Labels follow by MONAI's `ResampleToMatchd`."""

    def __init__(
        self, keys: KeysCollection, spacing_um: Sequence[float], allow_missing_keys: bool = False
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = ToWorkingGrid(spacing_um)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        scan, keys = data.get(SCAN_KEY), self.key_iterator(data)
        return {**data, **{key: self.transform(data[key], scan) for key in keys}}


def source_grid(image: Tensor) -> Grid:
    """The grid from which `ToWorkingGrid` made an image."""
    if not isinstance(image, MetaTensor) or SOURCE_SHAPE not in image.meta:
        raise InputError("the image lacks the metadata that ToWorkingGridd gives it")
    shape = tuple(int(side) for side in image.meta[SOURCE_SHAPE])
    source, working = Grid(shape, np.asarray(image.meta[SOURCE_AFFINE])), Grid.of(image)
    if not source.resized((*working.shape[:2], shape[2])).matches(working):
        raise InputError(
            "the image was cropped, padded or flipped after ToWorkingGridd, "
            "so the prediction cannot be put back on the scan"
        )
    return source

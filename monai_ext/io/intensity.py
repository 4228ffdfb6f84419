"""Bring stored pixels to the 8-bit logarithmic scale that OCT devices display."""

from collections.abc import Callable

import numpy as np

from monai_ext.errors import InputError
from monai_ext.flags import Flag
from monai_ext.flags.scans import INTENSITY_STRETCHED, INVALID_PIXELS, LINEAR_INTENSITY
from monai_ext.io.reflectivity import to_picture

# Spectralis marks pixels outside the image with the largest float32.
INVALID_ABOVE = np.float32(1e30)
MAX_LABEL = 16
MIN_CHROMA = 24  # Of 255. JPEG artefacts in a grey image stay below this.
# Burned-in icons and lines colour less than this share of all pixels, and of the bright ones.
MAX_COLOURED_SHARE, MAX_COLOURED_TISSUE_SHARE = 0.2, 0.5
MIN_TISSUE_SHARE, TISSUE_BRIGHTNESS = 0.03, 0.35
# Pixels that lie beyond these quantiles by more than the span between them are hot or dead.
BULK_QUANTILES = (0.005, 0.995)
MAX_SAMPLES = 2**18


def to_grey(pixels: np.ndarray) -> np.ndarray:
    """Reduce grey that was saved with channels, ``(..., C)``, to one. Alpha is dropped."""
    if pixels.shape[-1] < 3:
        return pixels[..., 0]
    sample = pixels[..., ::4, ::4, :3].astype(np.float32)
    coloured = np.ptp(sample, axis=-1) > sample.max() * MIN_CHROMA / 255
    tissue = sample.max(axis=-1) > TISSUE_BRIGHTNESS * sample.max()
    if coloured.mean() > MAX_COLOURED_SHARE or (coloured & tissue).mean() > max(
        MIN_TISSUE_SHARE, MAX_COLOURED_TISSUE_SHARE * tissue.mean()
    ):
        raise InputError(
            "is in colour, like a photograph or a B-scan in false colour; export the OCT B-scans "
            "in greyscale"
        )
    return pixels[..., 1]


def to_display(bscans: np.ndarray) -> tuple[np.ndarray, tuple[Flag, ...]]:
    """Convert ``(D, H, W)`` of any real type to uint8, with flags for what was done.

    An 8-bit image comes back exactly from 0–1 floats, and from a wider integer range as long as
    its brightest pixel is at least 128. A few hot or dead pixels do not set the scale.
    """
    if bscans.dtype.kind not in "buif":
        raise InputError(f"holds {bscans.dtype} values; export real intensities")
    flags: tuple[Flag, ...] = ()
    low, high = float(bscans.min()), float(bscans.max())
    if not (np.abs([low, high]) < INVALID_ABOVE).all():
        valid = np.abs(bscans) < INVALID_ABOVE
        if not valid.any():
            raise InputError("has no finite pixel; export it again")
        low = float(bscans.min(where=valid, initial=np.inf))
        high = float(bscans.max(where=valid, initial=-np.inf))
        flags += (INVALID_PIXELS(count=int((~valid).sum())),)

    if bscans.dtype.kind != "f" and 0 <= low < high <= MAX_LABEL:
        raise InputError(f"looks like a label map (values up to {high:.0f}); give the scan itself")
    if bscans.dtype == np.uint8:
        return bscans, flags
    low, high = _without_outliers(bscans, low, high)
    if low < -0.25 * high or (1.5 < high < 64 and bscans.dtype.kind == "f"):
        flags += (INTENSITY_STRETCHED,)
        gain = 255 / (high - low or 1)
        return _convert(bscans, lambda bscan: (bscan - low) * gain), flags
    if high <= 1.5 and _is_linear(bscans):
        flags += (LINEAR_INTENSITY,)
        return _convert(bscans, to_picture), flags
    if high <= 1.5:
        return _convert(bscans, lambda bscan: bscan * 255), flags
    if high < 320:  # Resampling overshoots 255.
        return _convert(bscans, lambda bscan: bscan), flags
    step = 2.0 ** (int(high).bit_length() - 8)
    return _convert(bscans, lambda bscan: np.floor(bscan / step)), flags


def _without_outliers(bscans: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """Narrow the range from `low` to `high` so that it leaves out hot and dead pixels."""
    stride = max(1, round((bscans.size / MAX_SAMPLES) ** 0.5))
    sample = bscans[:, ::stride, ::stride].astype(np.float64)
    sample = sample[(sample >= low) & (sample <= high)]
    darkest, brightest = np.quantile(sample, BULK_QUANTILES) if sample.size else (low, high)
    floor, ceiling = 2 * darkest - brightest, 2 * brightest - darkest
    if darkest < brightest and low < floor:
        low = float(bscans.min(where=bscans >= floor, initial=high))
    if darkest < brightest and high > ceiling:
        high = float(bscans.max(where=bscans <= ceiling, initial=low))
    return low, high


def _is_linear(bscans: np.ndarray) -> bool:
    """Whether much of the signal lies below the first grey level and little above the darkest."""
    sample = bscans[:, ::4, ::4]
    sample = sample[(sample > 0) & (sample < INVALID_ABOVE)]
    return sample.size > 0 and bool(np.mean(sample < 0.002) > 0.25 and np.mean(sample < 0.1) > 0.8)


def _convert(bscans: np.ndarray, to_level: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Apply `to_level` one B-scan at a time, so that no float copy of the volume is made."""
    converted = np.empty(bscans.shape, dtype=np.uint8)
    for target, stored in zip(converted, bscans, strict=True):
        bscan = stored.astype(np.float32)
        bscan[~(np.abs(bscan) < INVALID_ABOVE)] = -INVALID_ABOVE
        target[:] = np.rint(to_level(bscan)).clip(0, 255)
    return converted

"""What the image alone says: where it has signal, and whether it looks like a retina at all.

A B-scan of the retina has thin, bright layers that run across it, with the clear vitreous above
them and the fading choroid below. That holds however tightly it is cropped. Nothing here needs a
model or the spacing.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monai_ext.flags import Flag
from monai_ext.flags.scans import CORNEA, NO_SIGNAL, NOT_A_RETINA, UPSIDE_DOWN
from monai_ext.margins import ImagedRows, imaged_rows_of

# Speckle is averaged away in about this many strips of each B-scan, and levels down each strip.
STRIPS, LEVELS = 48, 124
SMALLEST_SIDE = 8
JUDGED_BSCANS = 9
# A strip has signal if its peak stands this far above the background, in grey levels and as a
# share of the scan's good strips. Noise may do so too, but it fills the depth and is rough.
MIN_CONTRAST, MIN_RELATIVE_CONTRAST = 8, 0.12
# Below this share a strip lies in a shadow or a blink, where cysts look like the retina about them.
SHADOW_CONTRAST = 0.3
MAX_EXTENT, MAX_ROUGHNESS = 0.9, 0.06
MIN_SIGNAL_SHARE = 0.2
# Limits on `Traits`. Each lies beyond the most extreme of over 1,500 real B-scans.
MAX_VITREOUS, MAX_FILL, MAX_TYPICAL_EXTENT, MAX_VEIL = 0.3, 0.38, 0.82, 0.6
MIN_RIDGE, MIN_CONTINUITY, MIN_RESEMBLANCE, MIN_LAYERING, MIN_GLOW = 0.1, 0.4, 0.4, 0.8, -0.02
MAX_UNEVENNESS = 0.6
MIN_CORNEAL_SAG, MAX_CORNEAL_MISFIT, MAX_CORNEAL_GLOW = 0.05, 0.12, 0.04
# The glow is compared over these levels beyond the band, cut low enough to hold the inner retina.
GLOW_EDGE, GLOW_LEVELS = 0.4, np.arange(2, 8)
EDGE_LEVELS = 2  # Devices leave a bright line along the picture's edge.
# In a label map, fewer than this share of the pixels differ from the one above.
MIN_GRAIN = 0.25


@dataclass(frozen=True)
class Appearance:
    """What a scan's image shows.

    Attributes:
        signal: ``(W, D)`` bool, the columns that have signal.
        fault: What is wrong with the scan as a whole.
        imaged: ``(W, D)`` rows between the margins.
    """

    signal: np.ndarray
    fault: Flag | None
    imaged: ImagedRows


class Traits(NamedTuple):
    """What tells a retina from other pictures. Brightness is a share of the peak.

    Attributes:
        vitreous: The brightness at the top of the picture, in its darker strips.
        fill: The share of the depth that is bright.
        extent: The share of the depth from the first to the last bright level.
        veil: The background's share of the peak's grey level.
        unevenness: How much the peak varies from strip to strip.
        ridge: How far a thin layer stands out from its surroundings, in the weaker strips.
        continuity: The correlation between the layers of strips that lie near each other.
        resemblance: The correlation between distant strips, at their best shift.
        layering: The variance down the picture, over that across it.
        glow: How much brighter it is just below the bright band than just above it.
        sag: How far both edges of the band curve down at the sides, as a share of the depth.
        misfit: How far those edges stray from parabolas, as a share of the depth.
    """

    vitreous: float
    fill: float
    extent: float
    veil: float
    unevenness: float
    ridge: float
    continuity: float
    resemblance: float
    layering: float
    glow: float
    sag: float
    misfit: float

    def fault(self) -> Flag | None:
        """Why a picture with these traits cannot be measured, if it cannot."""
        smooth_dome = self.sag > max(MIN_CORNEAL_SAG, self.misfit / MAX_CORNEAL_MISFIT)
        band_on_dark = (
            self.fill < MAX_FILL and self.extent < MAX_TYPICAL_EXTENT and self.veil < MAX_VEIL
        )
        runs_across = (
            self.layering > MIN_LAYERING
            and self.resemblance > MIN_RESEMBLANCE
            and self.unevenness < MAX_UNEVENNESS
        )
        layered = self.ridge > MIN_RIDGE and self.continuity > MIN_CONTINUITY
        if not (band_on_dark and runs_across and layered):
            return NOT_A_RETINA
        if smooth_dome and abs(self.glow) < MAX_CORNEAL_GLOW:
            return CORNEA
        if self.glow < MIN_GLOW:
            return UPSIDE_DOWN
        return NOT_A_RETINA if self.vitreous > MAX_VITREOUS else None


class StripProfiles(NamedTuple):
    """A scan in coarse cells, without its padding.

    Attributes:
        brightness: ``(D, strips, levels)`` grey levels above the background, and 0 in margins.
        inside: ``(D, strips, levels)`` bool, the cells that touch no margin.
        background: ``(D,)`` grey levels.
        strips: ``(W,)`` the strip of each column.
    """

    brightness: np.ndarray
    inside: np.ndarray
    background: np.ndarray
    strips: np.ndarray


def judge_appearance(image: np.ndarray, imaged: ImagedRows | None = None) -> Appearance:
    """Judge a uint8 volume ``(H, W, D)``, with its `imaged_rows_of` if they are known already."""
    imaged = imaged or imaged_rows_of(image)
    profiles = strip_profiles(image, imaged)
    if profiles is None:
        cause = NO_SIGNAL if min(image.shape[:2]) >= SMALLEST_SIDE else NOT_A_RETINA
        return Appearance(np.zeros(image.shape[1:], dtype=bool), cause, imaged)
    bright, signal = find_signal(profiles.brightness, MIN_RELATIVE_CONTRAST)
    _, lit = find_signal(profiles.brightness)

    fault: Flag | None
    if bright.mean() < MIN_SIGNAL_SHARE:
        fault = NO_SIGNAL
    elif signal.mean() < MIN_SIGNAL_SHARE:
        fault = NOT_A_RETINA
    else:
        shown = np.flatnonzero(signal.any(axis=1))
        judged = shown[:: -(-len(shown) // JUDGED_BSCANS)]
        traits = [_traits(profiles, index, signal[index]) for index in judged]
        fault = Traits(*np.median(traits, axis=0)).fault()
    pictured = (imaged.first < imaged.stop) & (np.ptp(image[::3], axis=0) > 0)
    # One blank column hides its whole strip, which then goes by its neighbour.
    lit = ndimage.binary_dilation(lit, [[1, 1, 1]], mask=~profiles.inside.any(axis=2))
    return Appearance(lit.T[profiles.strips] & pictured, fault, imaged)


def is_bscan(picture: np.ndarray) -> bool:
    """Whether a uint8 picture ``(H, W)`` shows a retina, and is no drawing of its layers."""
    tissue = picture[1:] > picture.mean()
    grainy = np.sum(tissue & (picture[1:] != picture[:-1])) > MIN_GRAIN * tissue.sum()
    return bool(grainy) and judge_appearance(picture[..., None]).fault in (None, UPSIDE_DOWN)


def strip_profiles(image: np.ndarray, imaged: ImagedRows) -> StripProfiles | None:
    """Average a volume ``(H, W, D)`` in cells. ``None`` if margins leave next to nothing."""
    pictured = imaged.first < imaged.stop
    columns = np.flatnonzero(pictured.any(axis=1))
    if len(columns) < SMALLEST_SIDE:
        return None
    top, left = int(imaged.first[pictured].min()), int(columns[0])
    height, width = int(imaged.stop[pictured].max()) - top, int(columns[-1]) + 1 - left
    if height < SMALLEST_SIDE:
        return None
    tall, wide = max(1, round(height / LEVELS)), max(1, round(width / STRIPS))
    levels, strips = height // tall, width // wide
    across = slice(left, left + strips * wide)
    bscans = image.transpose(2, 0, 1)[:, top : top + levels * tall, across]

    first = imaged.first[across].T.reshape(-1, strips, wide, 1).max(axis=2)
    stop = imaged.stop[across].T.reshape(-1, strips, wide, 1).min(axis=2)
    starts = top + tall * np.arange(levels)
    inside = (starts >= first) & (starts + tall <= stop)
    weights = np.full(wide, 1 / (tall * wide), dtype=np.float32)
    brightness = np.zeros(inside.shape, dtype=np.float32)
    background, sum_type = np.zeros(len(bscans)), np.min_scalar_type(255 * tall)
    for index, bscan in enumerate(bscans):
        sums = bscan.reshape(levels, tall, strips, wide).sum(axis=1, dtype=sum_type)
        means = (sums.reshape(-1, wide).astype(np.float32) @ weights).reshape(levels, strips).T
        if (lit := means[inside[index] & (means > 0)]).size:
            background[index] = np.partition(lit, lit.size // 10)[lit.size // 10]
            brightness[index] = (means - background[index]).clip(min=0) * inside[index]
    strip_of_column = ((np.arange(image.shape[1]) - left) // wide).clip(0, strips - 1)
    return StripProfiles(
        ndimage.uniform_filter1d(brightness, 3), inside, background, strip_of_column
    )


def find_signal(
    brightness: np.ndarray, least_share: float = SHADOW_CONTRAST
) -> tuple[np.ndarray, np.ndarray]:
    """Which strips ``(D, strips)`` are bright, and which of those hold more than noise."""
    peaks = brightness.max(axis=2)
    bright = peaks > max(MIN_CONTRAST, least_share * np.percentile(peaks, 75))
    top, bottom = _band(brightness > peaks[..., None] / 2)
    narrow = bottom - top < MAX_EXTENT * brightness.shape[2]
    smooth = np.abs(np.diff(brightness)).mean(axis=2) < MAX_ROUGHNESS * peaks
    signal = ndimage.median_filter(bright & (narrow | smooth), (1, 3))
    return bright, signal & (signal.mean(axis=1, keepdims=True) >= MIN_SIGNAL_SHARE)


def _band(bright: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and last level that is true."""
    return bright.argmax(axis=-1), bright.shape[-1] - 1 - bright[..., ::-1].argmax(axis=-1)


def _traits(profiles: StripProfiles, bscan: int, signal: np.ndarray) -> Traits:
    """The traits of those of one B-scan's strips that have signal."""
    brightness, inside = profiles.brightness[bscan, signal], profiles.inside[bscan, signal]
    strips, levels = brightness.shape
    peaks = brightness.max(axis=1).clip(min=1e-3)
    shares = brightness / peaks[:, None]
    layers = shares - ndimage.gaussian_filter1d(shares, levels / 25)
    ridges = (brightness - ndimage.uniform_filter1d(brightness, max(5, levels // 6))).max(axis=1)
    highest = (inside.argmax(axis=1) + 1).clip(max=levels - 1)
    depths = inside.sum(axis=1).clip(min=1)
    top, bottom = _band(shares > 0.5)
    sag, misfit = _dome(np.stack([top, bottom], axis=1) / levels)
    return Traits(
        vitreous=np.percentile(shares[np.arange(strips), highest], 25),
        fill=np.median((shares > 0.6).sum(axis=1) / depths),
        extent=np.median((bottom - top) / depths),
        veil=profiles.background[bscan] / (profiles.background[bscan] + np.median(peaks)),
        unevenness=peaks.std() / peaks.mean(),
        ridge=np.percentile(ridges, 25) / np.percentile(peaks, 75),
        continuity=_correlation(ndimage.gaussian_filter1d(layers, 1), lag=2, reach=levels // 12),
        resemblance=_correlation(shares, lag=max(1, strips // 4), reach=levels // 2),
        layering=brightness.var(axis=1).mean() / (brightness.var(axis=0).mean() + 1e-6),
        glow=_glow(shares, inside),
        sag=sag,
        misfit=misfit,
    )


def _correlation(profiles: np.ndarray, *, lag: int, reach: int) -> float:
    """The usual correlation of strips `lag` apart, when shifted by up to `reach` levels."""
    if len(profiles) <= lag:
        return 0.0
    centred = profiles - profiles.mean(axis=1, keepdims=True)
    spectra = np.fft.rfft(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-6))
    correlations = np.fft.irfft(spectra[lag:] * spectra[:-lag].conj(), profiles.shape[1])
    return float(np.median(correlations[:, np.arange(-reach, reach + 1)].max(axis=1)))


def _glow(shares: np.ndarray, inside: np.ndarray) -> float:
    band = shares > GLOW_EDGE
    band[:, :EDGE_LEVELS] = band[:, -EDGE_LEVELS:] = False
    top, bottom = _band(band)
    strip = np.arange(len(shares))[:, None]
    above = (top[:, None] - GLOW_LEVELS).clip(min=0)
    below = (bottom[:, None] + GLOW_LEVELS).clip(max=shares.shape[1] - 1)
    excess = (shares[strip, below] - shares[strip, above])[
        inside[strip, above] & inside[strip, below]
    ]
    return float(np.median(excess)) if excess.size else 0.0


def _dome(edges: np.ndarray) -> tuple[float, float]:
    """The lesser sag of parabolas through a band's edges ``(strips, 2)``, and their misfit."""
    powers = np.vander(np.linspace(-1, 1, len(edges)), 3)
    parabolas = np.linalg.lstsq(powers, edges)[0]
    return float(parabolas[0].min()), float(np.abs(powers @ parabolas - edges).mean())

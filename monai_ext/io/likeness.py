"""Tell from their likeness to each other how B-scans lie, where no header says.

In a raster, neighbours are most alike and the likeness fades with distance. Repeats bring it back,
radial B-scans all share their middle, a circle ends where it starts, and the B-scans of different
eyes have no order. Every limit leans towards the raster, which is what B-scans usually are.
"""

import numpy as np
from scipy import fft, ndimage

from monai_ext.appearance import find_signal, strip_profiles
from monai_ext.geometry import Pattern
from monai_ext.margins import ImagedRows, imaged_rows_of, remove_margins

# Coarser pictures show too little to tell.
SMALLEST_SIDE = 64
PAIRS_PER_LAG, MAX_LAGS = 8, 160
# Profiles count between these shares of the peak: above the noise, and below the brightest layers.
TISSUE_SHARES = (0.15, 0.65)
# A distance is one less a correlation, and the disorder is the share of other pairs that are closer
# than neighbours. B-scans are unrelated if they differ in shape and have little order, or differ in
# their layers and have no clear order. Limits depend on the count, as a raster of few is sparse.
FEW, SOME, MANY = COUNTS = (5, 8, 12)
MAX_DISTANCES, MAX_DISORDERS = (0.29, 0.21, 0.14), (0.0, 0.27, 0.27)
MAX_LAYER_DISTANCES, CLEAR_ORDER = (0.14, 0.058, 0.04), 0.15
NO_ORDER = 0.38
SAME_LINE = 0.003
# Ratios of distances: within a group of repeats to between groups, and of a volume to its repeat
# against the furthest pairs before it.
MAX_REPEATS, REPEAT_RATIO, RETURN_RATIO = 16, 0.33, 0.4
# Of the middle to the rest, and of the first B-scan to the mirrored last against neighbours.
HUB_RATIO, CLOSURE_RATIO = 0.6, 3.0
MIN_SPOKES, MAX_SPOKE_DISTANCE = 6, 0.2

# The two ends of a circle differ clearly less than A-scans that lie this share of the width apart,
# and about as little as those at an eighth of that distance.
SEAM_RATIO, SEAM_REACH, MIN_SEAM_CONTRAST = 1.12, 1 / 16, 1.5


class Likeness:
    """The distances between B-scans ``(D, H, W)`` uint8, whatever the eye's motion in depth."""

    def __init__(self, bscans: np.ndarray, imaged: ImagedRows | None = None) -> None:
        image = bscans.transpose(1, 2, 0)
        large = min(image.shape[:2]) >= SMALLEST_SIDE
        profiles = strip_profiles(image, imaged or imaged_rows_of(image)) if large else None
        brightness = profiles.brightness if profiles else np.zeros((len(bscans), 2, 2))
        self.shown = find_signal(brightness)[1].mean(axis=1) > 0.5
        peaks = np.percentile(brightness.max(axis=2), 75, axis=1).clip(min=1)
        shares = ndimage.gaussian_filter1d(brightness, 1) / peaks[:, None, None].astype(np.float32)
        tissue = shares.clip(*TISSUE_SHARES)
        tissue -= tissue.mean(axis=2, keepdims=True)
        self.levels = tissue.shape[2]
        self.spectra = fft.rfft(tissue / (np.linalg.norm(tissue, axis=2, keepdims=True) + 1e-6))

    def pairs(self, lag: int, most: int | None = PAIRS_PER_LAG) -> tuple[np.ndarray, np.ndarray]:
        """Indices of B-scans that lie `lag` apart, blinks left out."""
        first = np.flatnonzero(self.shown[:-lag] & self.shown[lag:])
        first = first[:: max(1, len(first) // most)] if most else first
        return first, first + lag

    def as_wholes(
        self, first: np.ndarray, second: np.ndarray, *, mirror: bool = False
    ) -> np.ndarray:
        """``(pairs,)`` distances of whole B-scans, so that their tilt and curvature count."""
        others = self.spectra[second, :: -1 if mirror else 1]
        products = (self.spectra[first] * others.conj()).mean(axis=1)
        return 1 - fft.irfft(products, self.levels).max(axis=1)

    def at_sides(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """``(pairs,)`` distances of the B-scans' two ends, which even a large lesion spares."""
        side = max(1, self.spectra.shape[1] // 6)
        ends = self.spectra[:, np.r_[:side, -side:0]]
        products = (ends[first] * ends[second].conj()).mean(axis=1)
        return 1 - fft.irfft(products, self.levels).max(axis=1)

    def by_strip(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """``(pairs, strips)`` distances of the layers alone."""
        products = self.spectra[first] * self.spectra[second].conj()
        return 1 - fft.irfft(products, self.levels).max(axis=2)


def are_near(bscans: np.ndarray) -> bool:
    """Whether a few consecutive B-scans ``(D, H, W)`` are plainly neighbours in one eye."""
    likeness = Likeness(bscans)
    distances = likeness.as_wholes(*likeness.pairs(1))
    return distances.size > 0 and bool(np.median(distances) < min(MAX_DISTANCES))


def pattern_of(bscans: np.ndarray, imaged: ImagedRows | None = None) -> Pattern:
    """The pattern that B-scans ``(D, H, W)`` uint8 show, between their margins."""
    if all(_is_closed(bscan) for bscan in bscans):
        return "circle"
    if len(bscans) == 1:
        return "line"
    likeness = Likeness(bscans, imaged)
    neighbours = likeness.as_wholes(*likeness.pairs(1, None))
    if not neighbours.size:
        return "raster"
    lags = range(2, min(len(bscans) // 2, MAX_LAGS) + 1)
    further = [found for lag in lags if (found := likeness.as_wholes(*likeness.pairs(lag))).size]
    step = float(np.median(neighbours))
    count = len(neighbours) + 1
    disorder = _disorder(likeness)
    if _are_unrelated(likeness, step, disorder):
        return "unrelated"
    if count >= MANY and disorder > NO_ORDER:
        return "repeated"
    by_lag = np.array([step, *map(np.median, further)])
    returns = count >= SOME and (by_lag < RETURN_RATIO * np.maximum.accumulate(by_lag)).any()
    if returns or _stands_still(likeness):
        return "repeated"
    return "radial" if _has_hub(likeness, step) else "raster"


def _are_unrelated(likeness: Likeness, step: float, disorder: float) -> bool:
    neighbours = likeness.pairs(1, None)
    max_shapes, max_disorder, max_layers = (
        np.interp(len(neighbours[0]) + 1, COUNTS, limits)
        for limits in (MAX_DISTANCES, MAX_DISORDERS, MAX_LAYER_DISTANCES)
    )
    shapes = min(step, np.median(likeness.at_sides(*neighbours)))
    # The most alike quarter of the strips lies beside any lesion.
    layers = np.median(np.percentile(likeness.by_strip(*neighbours), 25, axis=1))
    return bool(
        (shapes > max_shapes and disorder >= max_disorder)
        or (layers > max_layers and disorder > CLEAR_ORDER)
    )


def _disorder(likeness: Likeness) -> float:
    """The share of other pairs that are closer than neighbours, as wholes and in their layers.

    The lesser share counts, since a tilt that changes at every B-scan hides the order of wholes.
    """
    lags = np.unique(np.linspace(2, max(2, len(likeness.shown) // 2), 12).astype(int))
    neighbours = likeness.pairs(1, None)
    others = np.concatenate([likeness.pairs(lag) for lag in lags], axis=1)
    if not others.size:
        return 1.0
    wholes = [likeness.as_wholes(*pairs) for pairs in (neighbours, others)]
    layers = [np.median(likeness.by_strip(*pairs), axis=1) for pairs in (neighbours, others)]
    return min(float(np.mean(near[:, None] > far)) for near, far in (wholes, layers))


def _is_closed(bscan: np.ndarray) -> bool:
    """Whether the last A-scan of a B-scan ``(H, W)`` runs on into its first."""
    if min(bscan.shape) < 2 * SMALLEST_SIDE:
        return False
    reach = round(SEAM_REACH * bscan.shape[1])
    picture = remove_margins(bscan).astype(np.float32)
    ends = ndimage.gaussian_filter1d(
        np.stack([picture[:, :reach], picture[:, : -reach - 1 : -1]]), 1.5, axis=1
    )
    if ends[..., 0].std(axis=1).min() <= ends.std() / 2:
        return False  # Blank ends match too.
    seam = np.linalg.norm(ends[0, :, 0] - ends[1, :, 0])
    lag = reach // 8
    near = np.linalg.norm(ends[..., lag:] - ends[..., :-lag], axis=1).mean()
    apart = np.linalg.norm(ends[..., 0] - ends[..., -1], axis=1).mean()
    return bool(seam < SEAM_RATIO * near and MIN_SEAM_CONTRAST * seam < apart)


def _stands_still(likeness: Likeness) -> bool:
    """Whether the B-scans show one line, or each of their lines several times in a row."""
    shown = np.flatnonzero(likeness.shown)
    if (
        np.median(likeness.by_strip(shown[:1], shown[1:][-PAIRS_PER_LAG:]), axis=1).max()
        < SAME_LINE
    ):
        return True
    first, second = likeness.pairs(1, None)
    steps = np.median(likeness.by_strip(first, second), axis=1)
    for repeats in range(2, MAX_REPEATS + 1):
        moves = second % repeats == 0
        if len(shown) >= SOME and 2 <= moves.sum() < len(moves):
            within = np.quantile(steps[~moves], 0.8)
            between = np.quantile(steps[moves], 0.2, method="lower")  # One blink is no rhythm.
            if within < REPEAT_RATIO * between:
                return True
    return False


def _has_hub(likeness: Likeness, step: float) -> bool:
    """Whether all B-scans cross in their middle, and the last leads round to the first."""
    shown = np.flatnonzero(likeness.shown)
    if len(shown) < MIN_SPOKES or step > MAX_SPOKE_DISTANCE:
        return False
    closure = min(likeness.as_wholes(shown[:1], shown[-1:], mirror=way)[0] for way in (True, False))
    shown = shown[:: max(1, len(shown) // 12)]
    crossing = np.concatenate([np.roll(shown, len(shown) // share) for share in (2, 3)])
    if closure > min(
        CLOSURE_RATIO * step, np.median(likeness.as_wholes(np.tile(shown, 2), crossing))
    ):
        return False
    distances = likeness.by_strip(np.tile(shown, 2), crossing).mean(axis=0)
    middle = len(distances) // 2
    return bool(distances[middle - 1 : middle + 1].min() < HUB_RATIO * np.median(distances))

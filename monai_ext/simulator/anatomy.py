"""The shape of a simulated macula, in µm and independent of any scan's grid.

Every structure is a stretch of depth in each A-scan, so an eye is a set of ``(W, D)`` maps. Depths
count down from an arbitrary origin. x points to the nose and y across B-scans, both from the fovea.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

BRUCH_UM = 5.0
SEPTUM_UM = 9.0
FOVEAL_AVASCULAR_RADIUS_UM = 450.0


class Span(NamedTuple):
    """The depths ``(W, D)`` between which a structure lies. They are equal where it is absent."""

    top: np.ndarray
    bottom: np.ndarray


@dataclass(frozen=True)
class EyeShape:
    """One eye.

    Attributes:
        boundaries: ``(11, W, D)`` ordered depths, for `schemes.BOUNDARY_NAMES`.
        lesions: The spans of each class. No two overlap.
        edema: ``(W, D)`` from 0 in a dry retina to about 1 at the height of the swelling.
        vessels: ``(W, D)`` from 0 to 1 on the axis of a retinal vessel.
    """

    boundaries: np.ndarray
    lesions: dict[str, list[Span]]
    edema: np.ndarray
    vessels: np.ndarray


def ripple(x: np.ndarray, y: np.ndarray, length_um: float, rng: np.random.Generator) -> np.ndarray:
    """A smooth random field of unit variance, with wavelengths near `length_um`."""
    waves = 8
    kx, ky = rng.normal(0, 2 * np.pi / length_um, (2, waves, 1, 1))
    phase = rng.uniform(0, 2 * np.pi, (waves, 1, 1))
    return np.cos((kx * x + ky * y + phase).astype(np.float32)).sum(axis=0) * (2 / waves) ** 0.5


def grow_eye(
    x: np.ndarray,
    y: np.ndarray,
    *,
    lesions: Collection[str],
    severity: float,
    rng: np.random.Generator,
) -> EyeShape:
    """Draw an eye at the positions `x` and `y`, both ``(W, D)``.

    The draws do not depend on the grid, `lesions` or `severity`, so a seed stands for one eye.
    """
    layers = _healthy_layers(x, y, rng)
    size = {name: severity * (name in lesions) for name in ("IRF", "SRF", "PED", "SHRM")}
    edema = _mound(x, y, rng.uniform(1100, 2300), size["IRF"], rng) ** 2
    ped = rng.uniform(60, 190) * _mound(x, y, rng.uniform(450, 950), size["PED"], rng) ** 1.2
    shrm = rng.uniform(40, 90) * _mound(x, y, rng.uniform(350, 700), size["SHRM"], rng) ** 1.3
    srf = rng.uniform(50, 140) * _mound(x, y, rng.uniform(700, 1500), size["SRF"], rng) ** 1.5

    inner_swelling, outer_swelling = rng.uniform(25, 110) * edema, rng.uniform(80, 270) * edema
    layers[1:3] *= 1 + 0.2 * edema
    layers[3] += inner_swelling * (1 - 0.8 * _bell(np.hypot(x, y), 300))
    layers[4] += 0.06 * outer_swelling
    layers[5] += outer_swelling
    layers[7] += srf + shrm
    layers[9] += ped

    tilt_x, tilt_y = rng.normal(0, 0.022, 2)
    bowl = (x**2 + y**2) / (2 * rng.uniform(20_000, 120_000))
    bruch = tilt_x * x + tilt_y * y - bowl + 5 * ripple(x, y, 3500, rng)
    heights = np.cumsum(layers[::-1], axis=0)[::-1]
    boundaries = np.concatenate([bruch - heights, bruch[None]])
    _, _, _, inl_top, inl_bottom, onl_top, elm, _, rpe_top, rpe_bottom, _ = boundaries
    cysts = [
        _cysts(x, y, Span(inl_top, inl_bottom), edema, rng.uniform(110, 200), rng),
        _cysts(x, y, Span(onl_top, elm - 15), edema, rng.uniform(200, 480), rng),
    ]
    spans = {
        "IRF": cysts,
        "SRF": [Span(rpe_top - shrm - srf, rpe_top - shrm)],
        "PED": [Span(rpe_bottom, rpe_bottom + ped)],
        "SHRM": [Span(rpe_top - shrm, rpe_top)],
    }
    return EyeShape(boundaries, spans, edema, _vessels(x, y, rng))


def _bell(distance: np.ndarray, width: float | np.ndarray) -> np.ndarray:
    return np.exp(-((distance / width) ** 2))


def _healthy_layers(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The thickness ``(10, W, D)`` of the layer under each boundary but the last."""
    radius = np.hypot(x, y * rng.uniform(1.0, 1.15)) / rng.uniform(0.85, 1.2)
    pit = 1 - 0.93 * _bell(radius, 520)
    rim = _bell(radius - 1150, 1250)
    # Nerve fibres gather towards the disc and the arcades, and spare the temporal raphe.
    fibres = 45 * _bell(np.hypot(x - 4500, 0.5 * y), 2300) + 24 * (1 - _bell(y, 2200))
    layers = np.stack(
        [
            (21 + fibres) * (1 - 0.6 * _bell(radius, 700)),
            (24 + 30 * rim) * pit,
            (28 + 14 * rim) * pit,
            (26 + 14 * rim) * pit,
            (25 + 7 * rim) * (1 - 0.75 * _bell(radius, 380)),
            54 + 16 * _bell(radius, 1800) + 30 * _bell(radius, 480),
            22 + 5 * _bell(radius, 500),
            31 + 11 * _bell(radius, 450),
            np.full_like(radius, 24),
            np.full_like(radius, BRUCH_UM),
        ]
    )
    layers *= rng.uniform(0.92, 1.06) * rng.uniform(0.9, 1.1, (len(layers), 1, 1))
    for layer, roughness in zip(layers, (0.09, 0.04, 0.04, 0.07, 0.1, 0.03), strict=False):
        layer *= 1 + roughness * ripple(x, y, 1300, rng)
    return layers


def _mound(
    x: np.ndarray, y: np.ndarray, radius_um: float, size: float, rng: np.random.Generator
) -> np.ndarray:
    """An irregular dome, zero outside its rim, that is about 1 high when `size` is 1."""
    centre_x, centre_y = rng.uniform(-1, 1, 2) * (0.55, 0.3) * radius_um
    stretch = rng.uniform(0.8, 1.25)
    distance = np.hypot((x - centre_x) / stretch, (y - centre_y) * stretch) / radius_um
    outline = 1 + 0.12 * ripple(x, y, 3 * radius_um, rng)
    return np.maximum(size**0.5 - (distance * outline) ** 2, 0)


def _cysts(
    x: np.ndarray,
    y: np.ndarray,
    layer: Span,
    edema: np.ndarray,
    cell_um: float,
    rng: np.random.Generator,
) -> Span:
    """Rounded cavities in a swollen layer: one in each cell of a honeycomb, with septa between."""
    axis = np.arange(-3500, 3500, cell_um)
    centres = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    centres += rng.uniform(-0.45, 0.45, centres.shape) * cell_um
    onset, level = rng.uniform(0.05, 0.6, len(centres)), rng.uniform(0.15, 0.7, len(centres))

    swollen = edema > 0
    distances, cells = KDTree(centres).query(np.stack([x[swollen], y[swollen]], axis=-1), k=2)
    (near, far), cell = distances.T, cells[:, 0]
    growth = np.clip(2.2 * (edema[swollen] - onset[cell]), 0, 1) ** 0.5
    inside_wall = (far - near) / 2 - SEPTUM_UM
    inside_rim = growth * 0.8 * cell_um - near
    inside = np.clip(np.minimum(inside_wall, inside_rim) / (0.35 * cell_um), 0, 1)

    share, middle = np.zeros((2, *x.shape))
    share[swollen] = 0.9 * growth * np.sqrt(inside * (2 - inside))
    middle[swollen] = 0.5 + (level[cell] - 0.5) * (1 - 0.9 * growth)
    thickness = layer.bottom - layer.top
    return Span(*(layer.top + (middle + side * share) * thickness for side in (-0.5, 0.5)))


def _vessels(x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Winding vessels that run across the B-scans and narrow towards the fovea."""
    taper = np.clip((np.hypot(x, y) - FOVEAL_AVASCULAR_RADIUS_UM) / 1800, 0, 1) ** 0.5
    vessels = np.zeros_like(x)
    for start in rng.uniform(-4500, 4500, 14):
        slope, sway, phase, radius = rng.uniform((-0.8, 60, 0, 18), (0.8, 250, 2 * np.pi, 55))
        course = start + slope * y + sway * np.sin(y / 450 + phase)
        vessels = np.maximum(vessels, taper * _bell(np.minimum(abs(x - course), 200), radius))
    return vessels

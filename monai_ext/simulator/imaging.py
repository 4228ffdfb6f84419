"""How a simulated eye looks in OCT: grey levels on a device's logarithmic display scale.

The levels follow averaged Spectralis B-scans. As graders draw them, boundaries lie halfway up the
change in brightness: IS/OS on the inner edge of the ellipsoid zone and BM on the outer edge of the
RPE's bright band.
"""

import numpy as np
from scipy import ndimage

from monai_ext.simulator.anatomy import EyeShape, Span

# The level below each boundary, from the nerve fibre layer to the choroid.
LAYER_LEVELS = (140, 92, 102, 70, 86, 52, 55, 108, 172, 150, 92)
VITREOUS_LEVEL = 12
NOISE_FLOOR_LEVEL = 22
AXIAL_BLUR_UM = 5.0
LATERAL_BLUR_UM = 7.0
# Each B-scan takes a random window of a texture that is this many pixels larger.
TEXTURE_MARGIN = 192

# A depth (W, D) in µm, and by how much the level changes there.
Edge = tuple[np.ndarray, np.ndarray | float]


def image_eye(
    anatomy: EyeShape, *, height: int, pixel_um: tuple[float, float], rng: np.random.Generator
) -> np.ndarray:
    """Render ``(H, W, D)`` uint8, with depth 0 at row 0 and `pixel_um` as (axial, lateral)."""
    _, width, count = anatomy.boundaries.shape
    axial_um, pixel = pixel_um[0], np.array(pixel_um)
    edges = _edges(anatomy, rng)
    edge_rows = np.stack([depth for depth, _ in edges]) / axial_um
    edge_steps = np.stack([np.broadcast_to(step, (width, count)) for _, step in edges])

    speckle, mottle, lumens = (
        _texture((height, width), np.array(grain_um) / pixel, rng)
        for grain_um in ((3.2, 6), (9, 15), (20, 42))
    )
    gain, floor = rng.uniform(0.85, 1.25), NOISE_FLOOR_LEVEL * rng.uniform(0.8, 1.4)
    noise, choroid_um = rng.uniform(0.7, 1.4), rng.uniform(110, 230)
    shadow, foci_threshold = rng.uniform(0.3, 0.55), rng.uniform(2.4, 3.6)
    vignette = 1 - rng.uniform(0, 0.22) * (np.linspace(-1, 1, width) + rng.uniform(-0.4, 0.4)) ** 2
    blur = np.array([AXIAL_BLUR_UM, LATERAL_BLUR_UM]) / pixel
    depth = np.arange(height, dtype=np.float32)[:, None] * np.float32(axial_um)

    image = np.empty((count, height, width), dtype=np.uint8)
    for index in range(count):
        top, left = rng.integers(TEXTURE_MARGIN, size=2)
        window = np.s_[top : top + height, left : left + width]
        _, gcl, _, _, opl, _, elm, *_, bruch = anatomy.boundaries[..., index].astype(np.float32)
        level = _integrate(edge_rows[..., index], edge_steps[..., index], height)

        in_choroid = np.maximum(depth - bruch, 0) / np.float32(choroid_um)
        pattern = 0.2 * np.tanh(lumens[window]) + 0.08 * mottle[window]
        level *= (1 + np.minimum(5 * in_choroid, 1) * pattern) / (1 + in_choroid**2)
        level *= 1 + 0.035 * mottle[window]
        # Hard exudates are bright and belong to no class.
        swollen = anatomy.edema[:, index] > 0.05
        level[(mottle[window] > foci_threshold) & swollen & (depth > opl) & (depth < elm)] += 85
        shade = (shadow * anatomy.vessels[:, index]).astype(np.float32)
        level *= 1 - shade * np.clip((depth - gcl - 30) / 60, 0, 1)
        level *= (gain * rng.uniform(0.96, 1.04) * vignette).astype(np.float32)

        level = ndimage.gaussian_filter(level, blur, truncate=3)
        level = np.sqrt(np.maximum(level**2, floor**2) + 0.1 * floor**2)
        # Averaging leaves least noise in dim tissue, and more at the floor and in bright bands.
        spread = 3 + 0.05 * level + 9 * (floor / level) ** 2
        image[index] = np.clip(level + noise * spread * speckle[window], 0, 255)
    return image.transpose(1, 2, 0)


def _edges(anatomy: EyeShape, rng: np.random.Generator) -> list[Edge]:
    levels = np.array(LAYER_LEVELS) * rng.uniform(0.94, 1.06, len(LAYER_LEVELS))
    _, _, _, inl, _, onl, _, outer_segments, _, bruch, _ = levels
    ilm, gcl, *_, elm, ellipsoid, _, _, _ = anatomy.boundaries
    intact = 1 - rng.uniform(0.2, 0.8) * np.minimum(anatomy.edema, 1)
    fluid = rng.uniform(22, 38)
    hyaloid = ilm.min(axis=0) / 2 + ilm / 2 - rng.uniform(30, 200)
    inner_cysts, outer_cysts = anatomy.lesions["IRF"]
    bands: list[tuple[Span, np.ndarray | float]] = [
        (Span(hyaloid - 8, hyaloid), rng.choice([0, 0, 35])),
        (Span(gcl - 5, gcl + 35), 45 * anatomy.vessels),
        (Span(elm - 4, elm + 4), 30 * intact),
        (Span(ellipsoid, ellipsoid + 16), 55 * intact - 25),
        (inner_cysts, fluid - inl),
        (outer_cysts, fluid - onl),
        (anatomy.lesions["SRF"][0], fluid - outer_segments),
        (anatomy.lesions["SHRM"][0], rng.uniform(85, 125) - outer_segments),
        (anatomy.lesions["PED"][0], rng.uniform(40, 90) - bruch),
    ]
    edges: list[Edge] = [(np.full_like(ilm, -np.inf), VITREOUS_LEVEL)]
    edges += zip(anatomy.boundaries, np.diff(levels, prepend=VITREOUS_LEVEL), strict=True)
    for span, change in bands:
        edges += [(span.top, change), (span.bottom, -change)]
    return edges


def _integrate(rows: np.ndarray, steps: np.ndarray, height: int) -> np.ndarray:
    """Sum steps ``(E, W)`` down each column. A pixel centred on an edge gets half of its step."""
    width = rows.shape[1]
    start = np.clip(rows + 0.5, 0, height)
    first = start.astype(np.intp)
    later = steps * (start - first)
    changes = np.zeros((height + 2, width), dtype=np.float32)
    np.add.at(changes, (first, np.arange(width)), steps - later)
    np.add.at(changes, (first + 1, np.arange(width)), later)
    return np.cumsum(changes[:height], axis=0)


def _texture(shape: tuple[int, int], grain: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    white = rng.standard_normal([size + TEXTURE_MARGIN for size in shape], dtype=np.float32)
    texture = ndimage.gaussian_filter(white, grain, truncate=3)
    return texture / texture.std()

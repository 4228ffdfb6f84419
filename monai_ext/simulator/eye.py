"""Simulated OCT volumes with exact labels, for tests, the demo and training."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monai_ext.errors import InputError
from monai_ext.geometry import Eye, Geometry, Spacing
from monai_ext.schemes import BOUNDARY_NAMES, LabelScheme
from monai_ext.simulator.anatomy import EyeShape, Span, grow_eye
from monai_ext.simulator.imaging import image_eye
from monai_ext.volume import Annotation, LesionGrading, Scan, Segmentation

PHANTOM_SCHEME = LabelScheme(
    BOUNDARY_NAMES,
    {
        "IRF": ("ILM", "IS/OS"),
        "SRF": ("IS/OS", "IB-RPE"),
        "PED": ("OB-RPE", "BM"),
        "SHRM": ("ELM", "IB-RPE"),
    },
)
DEFAULT_SHAPE = (496, 512, 49)
DEFAULT_SPACING_UM = (3.87, 11.7, 125.0)
# The retina takes up at most this share of the image's height.
MAX_RETINA_SHARE = 0.8


class SimulatedEye(NamedTuple):
    """A scan and its exact labels: every boundary and class of `PHANTOM_SCHEME`."""

    scan: Scan
    annotation: Annotation

    def segmentation(self) -> Segmentation:
        """The labels as a perfect model would return them."""
        lesions = np.zeros_like(self.scan.image)
        for name, label in PHANTOM_SCHEME.lesion_labels.items():
            lesions[self.annotation.lesions[name].mask] = label
        rows = np.stack(list(self.annotation.boundaries.values()))
        return Segmentation(PHANTOM_SCHEME, lesions, rows)


def simulate_eye(
    *,
    shape: tuple[int, int, int] = DEFAULT_SHAPE,
    spacing: Spacing | None = None,
    lesions: Collection[str] = tuple(PHANTOM_SCHEME.lesions),
    severity: float = 1.0,
    fovea: tuple[float, float] | None = None,
    eye: Eye = "R",
    seed: int = 0,
) -> SimulatedEye:
    """Simulate a macular raster, seen as in a fundus picture with the first B-scan superior.

    Args:
        shape: ``(H, W, D)``. A retina too tall for the image is flattened to fit.
        spacing: By default any shape covers the same 1.9 × 6 × 6 mm. So does an axis whose spacing
            is ``None``, which the scan then reports as unknown.
        lesions: The classes that are present. The others are graded and empty.
        severity: Scales the lesions, which vanish at 0. Vary it for visits of one eye.
        fovea: Its (A-scan, B-scan) indices. By default it lies on a B-scan near the centre.
        eye: A right eye has its nasal side at the last A-scan.
        seed: Chooses the eye: its layers, tilt, curvature, lesions, contrast and noise.

    Examples:
        >>> scan, annotation = simulate_eye(shape=(128, 96, 5), lesions=["IRF"], seed=3)
        >>> annotation.boundaries["ILM"].shape
        (96, 5)
    """
    if unknown := set(lesions) - set(PHANTOM_SCHEME.lesions):
        raise InputError(
            f"cannot simulate {sorted(unknown)}; choose from {list(PHANTOM_SCHEME.lesions)}"
        )
    height, width, count = shape
    covering = Spacing(*(np.divide(DEFAULT_SHAPE, shape) * DEFAULT_SPACING_UM).tolist())
    spacing = spacing or covering
    axial_um, lateral_um, bscan_um = np.array(
        [given or fallback for given, fallback in zip(spacing, covering, strict=True)]
    ).tolist()

    rng = np.random.default_rng(seed)
    across, along, level = rng.uniform((0.45, 0.45, 0.25), (0.55, 0.55, 0.6))
    fovea_ascan, fovea_bscan = fovea or (across * (width - 1), round(along * (count - 1)))
    x, y = np.meshgrid(
        (np.arange(width) - fovea_ascan) * lateral_um * (1 if eye == "R" else -1),
        (np.arange(count) - fovea_bscan) * bscan_um,
        indexing="ij",
    )
    anatomy = grow_eye(x, y, lesions=lesions, severity=severity, rng=rng)
    anatomy = _place(anatomy, (height - 1) * axial_um, level)
    image = image_eye(anatomy, height=height, pixel_um=(axial_um, lateral_um), rng=rng)

    geometry = Geometry(
        spacing=spacing, spacing_origin="file", eye=eye, eye_origin="file", first_bscan="superior"
    )
    return SimulatedEye(Scan(image, geometry), _annotate(anatomy, height, axial_um))


def _place(anatomy: EyeShape, image_um: float, level: float) -> EyeShape:
    """Move the retina into the image, with the share `level` of the spare depth above it."""
    top, extent = anatomy.boundaries.min(), np.ptp(anatomy.boundaries)
    scale = min(1, MAX_RETINA_SHARE * image_um / extent)
    offset = level * (image_um - scale * extent) - scale * top
    lesions = {
        name: [Span(*(scale * depth + offset for depth in span)) for span in spans]
        for name, spans in anatomy.lesions.items()
    }
    return replace(anatomy, boundaries=scale * anatomy.boundaries + offset, lesions=lesions)


def _annotate(anatomy: EyeShape, height: int, axial_um: float) -> Annotation:
    def to_rows(depth_um: np.ndarray) -> np.ndarray:
        return (depth_um / axial_um).astype(np.float32)

    _, width, count = anatomy.boundaries.shape
    row = np.arange(height, dtype=np.float32)[:, None]
    lesions = {}
    for name, spans in anatomy.lesions.items():
        mask = np.zeros((count, height, width), dtype=bool)
        for span in spans:
            top, bottom = to_rows(span.top.T), to_rows(span.bottom.T)
            for index in np.flatnonzero((bottom > top).any(axis=1)):
                mask[index] |= (row >= top[index]) & (row < bottom[index])
        lesions[name] = LesionGrading(mask.transpose(1, 2, 0), np.ones(count, dtype=bool))
    return Annotation(dict(zip(BOUNDARY_NAMES, to_rows(anatomy.boundaries), strict=True)), lesions)

"""Everything that is measured on one scan. What depends on an unknown is withheld with a flag."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from monai_ext.errors import InputError
from monai_ext.flags import Flag
from monai_ext.flags.flag import Folder
from monai_ext.flags.measurements import NO_BOUNDARIES
from monai_ext.flags.scans import OPTIC_DISC_SCAN
from monai_ext.geometry import Geometry
from monai_ext.measurements import etdrs, withheld
from monai_ext.measurements.en_face import EnFace, en_face
from monai_ext.measurements.fovea import Fovea, find_fovea
from monai_ext.measurements.lesions import (
    UM2_PER_MM2,
    column_counts,
    lesion_surface_area_mm2,
    volume_nl,
)
from monai_ext.measurements.quality import Quality, assess_quality
from monai_ext.measurements.thickness import RETINA, thickness_maps_um
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Scan, Segmentation


class LesionSize(NamedTuple):
    """One lesion class in the valid columns. What cannot be known is ``None``.

    Attributes:
        volume_within_nl: By the diameter in mm (1, 3, 6) of a disc on the fovea.
        cross_section_mm2: The area in the image, for a single B-scan only.
    """

    volume_nl: float | None
    volume_within_nl: Mapping[int, float | None]
    surface_area_mm2: float | None
    cross_section_mm2: float | None


UNKNOWN_SIZE = LesionSize(None, dict.fromkeys(etdrs.DIAMETERS_MM), None, None)


@dataclass(frozen=True)
class Measurements:
    """The numbers and maps of one scan.

    Attributes:
        shape: The scan's ``(H, W, D)``.
        grid: Where the columns lie; ``None`` unless the scan is a raster of known size.
        thickness_maps_um: ``(W, D)`` float32 by name: ``"ILM to BM"``, ``"ILM to IB-RPE"``, then
            each layer. NaN in invalid columns. Empty without boundaries or axial spacing.
        lesion_maps_um: ``(W, D)`` float32, each class's height in each column, 0 in invalid ones.
            Empty without axial spacing.
        fields: The nine ETDRS fields; empty without `grid` or `fovea`.
    """

    geometry: Geometry
    scheme: LabelScheme
    shape: tuple[int, ...]
    quality: Quality
    grid: EnFace | None
    fovea: Fovea | None
    thickness_maps_um: Mapping[str, np.ndarray]
    lesion_maps_um: Mapping[str, np.ndarray]
    fields: tuple[etdrs.Field, ...]
    lesions: Mapping[str, LesionSize]
    flags: tuple[Flag, ...]

    @property
    def central_subfield_thickness_um(self) -> float | None:
        """The mean ILM-to-BM distance in the 1 mm disc around the fovea."""
        return self.fields[0].thickness_um.get(RETINA) if self.fields else None

    @property
    def mean_thickness_um(self) -> dict[str, float | None]:
        """The mean of each thickness map over all valid columns."""
        valid = self.quality.valid
        weights = None if self.grid is None else self.grid.areas_um2[valid]
        return {
            name: float(np.average(thickness[valid], weights=weights)) if valid.any() else None
            for name, thickness in self.thickness_maps_um.items()
        }

    def flagged(self, flag: Flag) -> "Measurements":
        """A copy with one more flag."""
        return replace(self, flags=(*self.flags, flag))

    def to_json(self, folder: Folder | None = None) -> dict[str, Any]:
        """The measured part of ``measurements.json``, for the result in `folder`."""
        geometry, quality = self.geometry, self.quality
        named = {field.name: field for field in self.fields}
        sizes = self.lesions.items()
        content = {
            "shape": dict(zip(("rows", "ascans", "bscans"), self.shape, strict=True)),
            "pattern": geometry.pattern,
            "spacing_origin": geometry.spacing_origin,
            "eye": geometry.eye,
            "eye_origin": geometry.eye_origin,
            "first_bscan": geometry.first_bscan,
            "fovea": self.fovea and self.fovea._asdict(),
            "layer_labels": self.scheme.layer_labels,
            "lesion_labels": self.scheme.lesion_labels,
            "central_subfield_thickness_um": self.central_subfield_thickness_um,
            "mean_thickness_um": self.mean_thickness_um,
            "etdrs_coverage": {
                name: named[name].coverage if name in named else None for name in etdrs.FIELD_NAMES
            },
            "etdrs_thickness_um": {
                layer: {
                    name: named[name].thickness_um.get(layer) if name in named else None
                    for name in etdrs.FIELD_NAMES
                }
                for layer in self.thickness_maps_um
            },
            "lesion_volume_nl": {name: size.volume_nl for name, size in sizes},
            **{
                f"lesion_volume_{mm}mm_nl": {
                    name: size.volume_within_nl[mm] for name, size in sizes
                }
                for mm in etdrs.DIAMETERS_MM
            },
            "lesion_surface_area_mm2": {name: size.surface_area_mm2 for name, size in sizes},
            "lesion_cross_section_mm2": {
                name: size.cross_section_mm2 for name, size in sizes if self.shape[2] == 1
            },
            "valid_fraction": float(quality.valid.mean()),
            "doubtful_fraction": float(quality.doubtful.mean()),
            "bscans_to_review": list(quality.review_order),
            "flags": [flag.text(folder) for flag in self.flags],
        }
        spacing_um = dict(zip(("axial", "lateral", "bscan"), geometry.spacing, strict=True))
        return rounded({"spacing_um": spacing_um, **content})


def rounded(value: Any) -> Any:
    """Keep the six digits that single precision supports."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float | np.floating) else value


def measure(
    scan: Scan,
    segmentation: Segmentation,
    *,
    fovea: Sequence[float] | None = None,
    quality: Quality | None = None,
) -> Measurements:
    """Measure thickness and lesions.

    Args:
        fovea: Its zero-based A-scan and B-scan, in place of the search for it.
        quality: In place of `assess_quality`, for a caller who has judged the scan already.
    """
    geometry, scheme, rows = scan.geometry, segmentation.scheme, segmentation.rows
    _, width, depth = scan.image.shape
    quality = quality or assess_quality(scan, segmentation)
    axial_um, valid = geometry.spacing.axial_um, quality.valid
    grid = en_face(geometry, width, depth)
    centre = None if fovea is None else _given_fovea(fovea, width, depth)

    thickness_um = {}
    if rows is not None and axial_um is not None:
        names = scheme.boundaries
        thickness_um = thickness_maps_um(names, rows, axial_um, valid)
        macular = not OPTIC_DISC_SCAN.among(geometry.flags)
        if centre is None and grid is not None and quality.usable and macular:
            centre = find_fovea(scan.image, names, rows, valid=valid, grid=grid, axial_um=axial_um)

    fields: tuple[etdrs.Field, ...] = ()
    discs_um2 = {}
    if grid is not None and centre is not None and quality.usable:
        sectors_um2 = etdrs.sector_areas_um2(grid, centre)
        fields = etdrs.measure_fields(thickness_um, valid, sectors_um2, geometry)
        discs_um2 = etdrs.covered_discs_um2(sectors_um2, valid)

    heights_um = {}
    sizes = dict.fromkeys(scheme.lesions, UNKNOWN_SIZE)
    for name, label in scheme.lesion_labels.items() if axial_um else ():
        mask = segmentation.lesions.transpose(2, 0, 1) == label
        mask &= valid.T.copy()[:, None]
        mask = mask.transpose(1, 2, 0)
        heights_um[name] = column_counts(mask) * np.float32(axial_um)
        if quality.usable:
            sizes[name] = _lesion_size(mask, heights_um[name], geometry, grid, discs_um2)

    flags = [*quality.flags, *geometry.flags, *withheld.for_geometry(geometry, depth, grid)]
    if rows is None:
        flags.append(NO_BOUNDARIES)
    if grid is not None and axial_um is not None and quality.usable:
        flags += withheld.for_grid(centre, fields)
    applies = {"scan": True, "raster": depth > 1, "grid": bool(fields)}
    return Measurements(
        geometry=geometry,
        scheme=scheme,
        shape=scan.image.shape,
        quality=quality,
        grid=grid,
        fovea=centre,
        thickness_maps_um=thickness_um,
        lesion_maps_um=heights_um,
        fields=fields,
        lesions=sizes,
        flags=tuple(flag for flag in flags if applies[flag.scope]),
    )


def _given_fovea(fovea: Sequence[float], width: int, depth: int) -> Fovea:
    ascan, bscan = map(float, fovea[:2])
    if not (0 <= ascan <= width - 1 and 0 <= bscan <= depth - 1):
        raise InputError(
            f"the fovea at A-scan {ascan:g}, B-scan {bscan:g} is outside the scan; "
            f"give an A-scan from 0 to {width - 1} and a B-scan from 0 to {depth - 1}"
        )
    return Fovea(ascan, bscan)


def _lesion_size(
    mask: np.ndarray,
    heights_um: np.ndarray,
    geometry: Geometry,
    grid: EnFace | None,
    discs_um2: Mapping[int, np.ndarray],
) -> LesionSize:
    axial_um, lateral_um, _ = geometry.spacing
    if axial_um is None or lateral_um is None:
        return UNKNOWN_SIZE
    if grid is not None:
        within_nl = {mm: volume_nl(heights_um, disc) for mm, disc in discs_um2.items()}
        return LesionSize(
            volume_nl=volume_nl(heights_um, grid.areas_um2),
            volume_within_nl={mm: within_nl.get(mm) for mm in etdrs.DIAMETERS_MM},
            surface_area_mm2=lesion_surface_area_mm2(mask, axial_um, grid),
            cross_section_mm2=None,
        )
    if mask.shape[2] == 1 and geometry.pattern in ("line", "raster"):
        area_um2 = float(heights_um.sum(dtype=float)) * lateral_um
        return UNKNOWN_SIZE._replace(cross_section_mm2=area_um2 / UM2_PER_MM2)
    return UNKNOWN_SIZE

"""Everything that is measured on one scan. What depends on an unknown is withheld with a flag."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monai_ext.errors import InputError
from monai_ext.flags import Flag
from monai_ext.flags.flag import Folder
from monai_ext.flags.scans import OPTIC_DISC_SCAN
from monai_ext.geometry import Geometry
from monai_ext.measurements import figures, withheld
from monai_ext.measurements.coverage import Coverage
from monai_ext.measurements.en_face import EnFace, any_grid, en_face, is_line
from monai_ext.measurements.etdrs import FIELD_NAMES
from monai_ext.measurements.figures import WHOLE_SCAN, Figures
from monai_ext.measurements.fovea import Fovea, find_fovea
from monai_ext.measurements.lesions import (
    UM2_PER_MM2,
    column_counts,
    lesion_mask,
    lesion_rows,
    lesion_surface_area_mm2,
    reported_classes,
)
from monai_ext.measurements.maps import Maps
from monai_ext.measurements.quality import Quality, assess_quality
from monai_ext.measurements.thickness import retina_alone, thickness_maps_um, tilt_degrees
from monai_ext.measurements.vessels import vessel_views
from monai_ext.schemes import LabelScheme
from monai_ext.volume import Scan, Segmentation


@dataclass(frozen=True)
class Measurements(Figures):
    """The numbers and maps of one scan.

    Attributes:
        shape: The scan's ``(H, W, D)``.
    """

    scheme: LabelScheme
    shape: tuple[int, ...]
    quality: Quality
    maps: Maps
    flags: tuple[Flag, ...]

    @property
    def geometry(self) -> Geometry:
        """The scan's."""
        return self.maps.geometry

    @property
    def grid(self) -> EnFace | None:
        """Where the columns lie; ``None`` unless the scan is a raster of known size."""
        return self.maps.raster

    @property
    def fovea(self) -> Fovea | None:
        """As it was given or found."""
        return self.maps.fovea

    @property
    def has_fields(self) -> bool:
        """Whether the ETDRS grid could be placed."""
        return bool(self.grid and self.fovea and self.quality.usable)

    @property
    def thickness_maps_um(self) -> Mapping[str, np.ndarray]:
        """``(W, D)`` float32 by layer, NaN in invalid columns."""
        return self.maps.thickness_um

    @property
    def lesion_maps_um(self) -> Mapping[str, np.ndarray]:
        """``(W, D)`` float32, each class's height in each column."""
        return self.maps.lesions_um

    def flagged(self, flag: Flag) -> Measurements:
        """A copy with one more flag."""
        return replace(self, flags=(*self.flags, flag))

    def to_json(self, folder: Folder | None = None) -> dict[str, Any]:
        """The measured part of ``measurements.json``, for the result in `folder`."""
        geometry, quality = self.geometry, self.quality
        content = {
            "spacing_um": dict(zip(("axial", "lateral", "bscan"), geometry.spacing, strict=True)),
            "shape": dict(zip(("rows", "ascans", "bscans"), self.shape, strict=True)),
            "pattern": geometry.pattern,
            "spacing_origin": geometry.spacing_origin,
            "eye": geometry.eye,
            "eye_origin": geometry.eye_origin,
            "first_bscan": geometry.first_bscan,
            "fovea": self.fovea and self.fovea._asdict(),
            "layer_labels": self.scheme.layer_labels,
            "lesion_labels": self.scheme.lesion_labels,
            **self.figures_json(),
            "tilt_degrees": self.maps.tilt_degrees,
            "valid_fraction": float(quality.valid[quality.picture].mean()),
            "doubtful_fraction": float(quality.doubtful[quality.picture].mean()),
            "bscans_to_review": list(quality.review_order),
            "flags": [flag.text(folder) for flag in self.flags],
        }
        return figures.rounded(content)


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
    quality = quality or assess_quality(scan, segmentation)
    layout = any_grid(scan.geometry, *quality.valid.shape)
    # A gap is bridged where the image is missing. Where it shows a retina whose ILM or BM cannot
    # be placed, the thickness is likely to be unlike that on either side.
    layers = Coverage(layout, quality.valid, ~quality.seen & ~quality.counted)
    lesions = Coverage(layout, quality.seen, True)
    maps = _draw_maps(scan, segmentation, quality, None if fovea is None else _given(fovea, scan))

    regions = figures.regions_of(maps, layout, maps.fovea if quality.usable else None)
    whole = regions[WHOLE_SCAN]
    one_eye = scan.geometry.pattern != "unrelated"
    retina = {**regions, WHOLE_SCAN: whole.without(quality.disc)} if one_eye else {}
    means_um, fields_um = figures.thickness_means_um(maps.thickness_um, layers, retina)
    numbers = Figures(
        mean_thickness_um=means_um,
        etdrs_thickness_um=fields_um,
        etdrs_coverage={
            name: regions[name].share(quality.valid) if name in regions else None
            for name in FIELD_NAMES
        },
        lesions=figures.lesion_sizes(maps, reported_classes(segmentation.scheme), lesions, regions),
        lesion_coverage=whole.share(quality.seen),
        scanned_area_mm2=whole.area_um2 / UM2_PER_MM2 if maps.raster else None,
        is_line=maps.is_line,
    )

    flags = [
        flag
        for flag in (*quality.flags, *scan.geometry.flags)
        if maps.of_disc or flag.code != OPTIC_DISC_SCAN.code
    ]
    if quality.usable:
        flags += withheld.explain(maps, numbers, regions, segmentation.scheme, lesions.bridged)
    applies = {"scan": True, "raster": scan.image.shape[2] > 1, "grid": len(regions) > 1}
    return Measurements(
        **vars(numbers),
        scheme=segmentation.scheme,
        shape=scan.image.shape,
        quality=quality,
        maps=maps,
        flags=tuple(flag for flag in flags if applies[flag.scope]),
    )


def _find_fovea(scan: Scan, segmentation: Segmentation, quality: Quality) -> Fovea | None:
    geometry, rows = scan.geometry, segmentation.rows
    grid, axial_um = en_face(geometry, *quality.valid.shape), geometry.spacing.axial_um
    if rows is None or not grid or not axial_um:
        return None
    # The search needs no BM, so it goes on where only that is lost.
    inner = Coverage(grid, quality.valid | quality.seen & quality.counted, True)
    names = segmentation.scheme.boundaries
    return find_fovea(scan.image, names, rows, coverage=inner, grid=grid, axial_um=axial_um)


def _given(fovea: Sequence[float], scan: Scan) -> Fovea:
    _, width, depth = scan.image.shape
    ascan, bscan = map(float, fovea[:2])
    if not (0 <= ascan <= width - 1 and 0 <= bscan <= depth - 1):
        raise InputError(
            f"the fovea at A-scan {ascan:g}, B-scan {bscan:g} is outside the scan; "
            f"give an A-scan from 0 to {width - 1} and a B-scan from 0 to {depth - 1}"
        )
    return Fovea(ascan, bscan)


def _draw_maps(
    scan: Scan, segmentation: Segmentation, quality: Quality, fovea: Fovea | None
) -> Maps:
    geometry, rows, valid = scan.geometry, segmentation.rows, quality.valid
    axial_um, raster = geometry.spacing.axial_um, en_face(geometry, *valid.shape)
    # Whoever places a fovea overrules what took the scan for the disc's.
    of_disc = not fovea and OPTIC_DISC_SCAN.among(quality.flags + geometry.flags)
    if not (fovea or of_disc):
        fovea = _find_fovea(scan, retina_alone(segmentation), quality)
    lesions_um, surfaces_mm2, thickness_um, tilt = {}, {}, {}, None
    if axial_um is not None:
        band = segmentation.lesions[lesion_rows(segmentation)]
        for name, labels in reported_classes(segmentation.scheme).items():
            mask = lesion_mask(band, labels, quality.counted)
            lesions_um[name] = column_counts(mask) * np.float32(axial_um)
            if raster:
                surfaces_mm2[name] = lesion_surface_area_mm2(mask, axial_um, raster)
    if axial_um is not None and rows is not None:
        names = segmentation.scheme.boundaries
        thickness_um = thickness_maps_um(names, rows, axial_um, valid, lesions_um)
        if raster or (is_line(geometry, valid.shape[1]) and geometry.spacing.lateral_um):
            floor_um = rows[names.index("BM") if "BM" in names else -1] * axial_um
            tilt = tilt_degrees(floor_um, valid, any_grid(geometry, *valid.shape), fovea)
    return Maps(
        geometry=geometry,
        fovea=fovea,
        of_disc=of_disc,
        valid=valid,
        seen=quality.seen,
        picture=quality.picture,
        thickness_um=thickness_um,
        lesions_um=lesions_um,
        vessels=vessel_views(scan, segmentation),
        surface_area_mm2=surfaces_mm2,
        tilt_degrees=tilt,
    )

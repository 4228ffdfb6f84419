"""The numbers that are read off a scan's maps. Files, tables and pages all show these."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from monai_ext.measurements import etdrs
from monai_ext.measurements.coverage import TOLERANCE, Coverage, Filled, Region, volume_in_nl
from monai_ext.measurements.en_face import EnFace
from monai_ext.measurements.etdrs import CENTRAL, DIAMETERS_MM, FIELD_NAMES
from monai_ext.measurements.fovea import Fovea
from monai_ext.measurements.maps import Maps
from monai_ext.measurements.thickness import RETINA

WHOLE_SCAN = "whole scan"
# A column counts towards a region's greatest height if this share of its patch lies in the region.
MIN_INSIDE = 0.4
MM2_PER_NL_OF_STRIP = 1e-3

# By `WHOLE_SCAN`, a field's name or a disc's diameter in mm. One that cannot be placed is absent.
Regions = Mapping[str | int, Region]


class LesionSize(NamedTuple):
    """One lesion class. What cannot be known is ``None``.

    Attributes:
        volume_within_nl: By the diameter in mm (1, 3, 6) of a disc on the fovea.
        etdrs_volume_nl: By ETDRS field.
        max_height_um: The most of it in any one A-scan, and `max_height_1mm_um` in the 1 mm disc.
        cross_section_mm2: The area in the image, for a single B-scan only.
    """

    volume_nl: float | None = None
    volume_within_nl: Mapping[int, float | None] = dict.fromkeys(DIAMETERS_MM)
    etdrs_volume_nl: Mapping[str, float | None] = dict.fromkeys(FIELD_NAMES)
    max_height_um: float | None = None
    max_height_1mm_um: float | None = None
    surface_area_mm2: float | None = None
    cross_section_mm2: float | None = None


@dataclass(frozen=True)
class Figures:
    """A scan's numbers, or their change between two visits. What is withheld is ``None``.

    Attributes:
        mean_thickness_um: By layer, over the whole scan.
        etdrs_thickness_um: By layer and field.
        etdrs_coverage: The share of each field in which thickness was measured.
        lesion_coverage: The share of the scan in which lesions were seen.
        scanned_area_mm2: The fundus that a raster spans.
        is_line: Whether lesions have cross-sections in place of volumes.
    """

    mean_thickness_um: Mapping[str, float | None]
    etdrs_thickness_um: Mapping[str, Mapping[str, float | None]]
    etdrs_coverage: Mapping[str, float | None]
    lesions: Mapping[str, LesionSize]
    lesion_coverage: float
    scanned_area_mm2: float | None
    is_line: bool

    @property
    def central_subfield_thickness_um(self) -> float | None:
        """The mean ILM-to-BM distance in the 1 mm disc around the fovea."""
        return self.etdrs_thickness_um.get(RETINA, {}).get(CENTRAL)

    def figures_json(self) -> dict[str, Any]:
        """These numbers under their keys in ``measurements.json``."""

        def by_class(attribute: str) -> dict[str, Any]:
            return {name: getattr(size, attribute) for name, size in self.lesions.items()}

        within_nl = by_class("volume_within_nl").items()
        return {
            "central_subfield_thickness_um": self.central_subfield_thickness_um,
            "mean_thickness_um": self.mean_thickness_um,
            "etdrs_coverage": self.etdrs_coverage,
            "etdrs_thickness_um": self.etdrs_thickness_um,
            "lesion_volume_nl": by_class("volume_nl"),
            **{
                f"lesion_volume_{mm}mm_nl": {name: by_mm[mm] for name, by_mm in within_nl}
                for mm in DIAMETERS_MM
            },
            "etdrs_lesion_volume_nl": by_class("etdrs_volume_nl"),
            "lesion_max_height_um": by_class("max_height_um"),
            "lesion_max_height_1mm_um": by_class("max_height_1mm_um"),
            "lesion_surface_area_mm2": by_class("surface_area_mm2"),
            "lesion_cross_section_mm2": by_class("cross_section_mm2") if self.is_line else {},
            "lesion_coverage": self.lesion_coverage,
            "scanned_area_mm2": self.scanned_area_mm2,
        }


def rounded(value: Any) -> Any:
    """Keep the six digits that single precision supports."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [rounded(item) for item in value]
    return float(f"{value:.6g}") if isinstance(value, float | np.floating) else value


def regions_of(maps: Maps, grid: EnFace, fovea: Fovea | None) -> Regions:
    """The whole scan and, on a raster with a fovea, the ETDRS fields and discs."""
    regions: dict[str | int, Region] = {WHOLE_SCAN: Region.whole_scan(grid, maps.picture)}
    if maps.raster and fovea and not maps.of_disc:
        regions |= etdrs.lay_grid(grid, fovea, maps.geometry)
    return regions


def least_coverage(region: str | int) -> float:
    """The share of a region that a mean over it needs."""
    return etdrs.MIN_CENTRAL_COVERAGE if region in (CENTRAL, 1) else etdrs.MIN_COVERAGE


def thickness_means_um(
    maps_um: Mapping[str, np.ndarray], coverage: Coverage, regions: Regions
) -> tuple[dict[str, float | None], dict[str, dict[str, float | None]]]:
    """Each map's mean over the whole scan, and in each field. All layers share one verdict."""
    filled = {layer: coverage.fill(um) for layer, um in maps_um.items()}
    given = {
        name: region
        for name, region in regions.items()
        if name not in DIAMETERS_MM
        and coverage.covers(region, least_coverage(name))
        and (RETINA not in filled or coverage.is_unbiased(filled[RETINA], region))
    }
    means_um = {
        layer: {name: coverage.mean_um(um, region) for name, region in given.items()}
        for layer, um in filled.items()
    }
    return (
        {layer: means.get(WHOLE_SCAN) for layer, means in means_um.items()},
        {layer: {name: um.get(name) for name in FIELD_NAMES} for layer, um in means_um.items()},
    )


def lesion_sizes(
    maps: Maps, names: Iterable[str], coverage: Coverage, regions: Regions
) -> dict[str, LesionSize]:
    """The size of each named class in those regions that are covered."""
    covered = {name: region for name, region in regions.items() if coverage.covers_lesions(region)}
    sized = maps.raster or maps.is_line
    return {
        name: _lesion_size(maps, name, coverage, covered)
        if sized and name in maps.lesions_um
        else LesionSize()
        for name in names
    }


def _lesion_size(maps: Maps, name: str, coverage: Coverage, regions: Regions) -> LesionSize:
    found_um = maps.lesions_um[name]
    heights_um = Filled(*(np.maximum(um, found_um) for um in coverage.fill(found_um)))
    volumes_nl = {key: volume_in_nl(heights_um, region) for key, region in regions.items()}
    least_um2 = MIN_INSIDE * maps.layout.without_bridges().areas_um2

    def max_height_um(key: str | int) -> float | None:
        if volumes_nl.get(key) is None:
            return None
        return float(found_um.max(where=regions[key].areas_um2 >= least_um2, initial=0))

    total_nl = volumes_nl.get(WHOLE_SCAN)
    if maps.is_line:
        scaled = total_nl is not None and maps.geometry.spacing.lateral_um
        area_mm2 = (total_nl or 0) * MM2_PER_NL_OF_STRIP if scaled else None
        return LesionSize(max_height_um=max_height_um(WHOLE_SCAN), cross_section_mm2=area_mm2)
    # A surface is not bridged, so it is given only if next to nothing of the lesion lies in gaps.
    whole = total_nl is not None and found_um.sum() >= (1 - TOLERANCE) * heights_um.known.sum()
    return LesionSize(
        volume_nl=total_nl,
        volume_within_nl={mm: volumes_nl.get(mm) for mm in DIAMETERS_MM},
        etdrs_volume_nl={field: volumes_nl.get(field) for field in FIELD_NAMES},
        max_height_um=max_height_um(WHOLE_SCAN),
        max_height_1mm_um=max_height_um(1),
        surface_area_mm2=maps.surface_area_mm2.get(name) if whole else None,
    )

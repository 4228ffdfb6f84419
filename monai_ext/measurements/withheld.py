"""The flags that say why a measurement is withheld or incomplete, and how to obtain it."""

from collections.abc import Iterator, Sequence

from monai_ext.flags import Flag
from monai_ext.flags.measurements import (
    BSCAN_ORDER_UNKNOWN,
    BSCANS_UNORDERED,
    EYE_UNKNOWN,
    FIELDS_INCOMPLETE,
    FOVEA_NOT_FOUND,
    FOVEA_UNCERTAIN,
    NOT_A_RASTER,
    SINGLE_BSCAN,
    SPACING_UNKNOWN,
)
from monai_ext.geometry import Geometry
from monai_ext.measurements.en_face import EnFace
from monai_ext.measurements.etdrs import FULL_COVERAGE, Field
from monai_ext.measurements.fovea import CLEAR_EVIDENCE, Fovea


def for_geometry(geometry: Geometry, depth: int, grid: EnFace | None) -> Iterator[Flag]:
    """What a scan of `depth` B-scans cannot give, whatever it shows."""
    axial_um, lateral_um, bscan_um = geometry.spacing
    is_raster = geometry.pattern == "raster" and depth > 1
    if geometry.pattern in ("line", "raster") and depth == 1:
        yield SINGLE_BSCAN
    elif not is_raster:
        yield NOT_A_RASTER(pattern=geometry.pattern)

    unplaced = is_raster and bscan_um is None and geometry.bscan_positions_um is None
    if axial_um is None or lateral_um is None or unplaced:
        names = ("AXIAL", "LATERAL", "BSCAN")[: 3 if is_raster else 2]
        values = (
            f"{um:g}" if um else name for name, um in zip(names, geometry.spacing, strict=False)
        )
        yield SPACING_UNKNOWN(values=" ".join(values))
    elif is_raster and grid is None:
        yield BSCANS_UNORDERED
    if geometry.fundus_aligned and geometry.eye is None:
        yield EYE_UNKNOWN
    if is_raster and geometry.fundus_aligned and geometry.first_bscan is None:
        yield BSCAN_ORDER_UNKNOWN


def for_grid(fovea: Fovea | None, fields: Sequence[Field]) -> Iterator[Flag]:
    """What is amiss with the ETDRS grid on a raster that can be measured."""
    if fovea is None:
        yield FOVEA_NOT_FOUND
    elif fovea.evidence is not None and fovea.evidence < CLEAR_EVIDENCE:
        yield FOVEA_UNCERTAIN(ascan=fovea.ascan, bscan=fovea.bscan)
    if partial := [field for field in fields if field.coverage < FULL_COVERAGE]:
        yield FIELDS_INCOMPLETE(count=len(partial))

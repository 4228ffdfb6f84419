"""The flags that say why a measurement is withheld or incomplete, and how to obtain it."""

from collections.abc import Iterator, Sequence

from monai_ext.geometry import Geometry
from monai_ext.measurements.en_face import EnFace
from monai_ext.measurements.etdrs import FULL_COVERAGE, Field
from monai_ext.measurements.fovea import CLEAR_EVIDENCE, Fovea

NO_BOUNDARIES = (
    "no_boundaries: This model segments no layers, so it gives no thickness and finds no fovea; "
    "combine it with one that does through --lesion-bundle."
)


def for_geometry(geometry: Geometry, depth: int, grid: EnFace | None) -> Iterator[str]:
    """What a scan of `depth` B-scans cannot give, whatever it shows."""
    axial_um, lateral_um, bscan_um = geometry.spacing
    is_raster = geometry.pattern == "raster" and depth > 1
    if geometry.pattern in ("line", "raster") and depth == 1:
        yield "single_bscan: One B-scan gives no volumes, fovea or ETDRS fields."
    elif not is_raster:
        yield f"not_a_raster: A {geometry.pattern} scan gives no volumes, fovea or ETDRS fields."

    unplaced = is_raster and bscan_um is None and geometry.bscan_positions_um is None
    if axial_um is None or lateral_um is None or unplaced:
        yield (
            "spacing_unknown: Whatever depends on the missing spacing is withheld; "
            "give it with --spacing-um."
        )
    elif is_raster and grid is None:
        yield "bscans_unordered: The B-scans' positions form no raster, so it is not measured."
    if geometry.eye is None:
        yield "eye_unknown: Nasal and temporal fields are withheld; give the eye with --eye."
    if is_raster and geometry.fundus_aligned and geometry.first_bscan is None:
        yield (
            "bscan_order_unknown: Superior and inferior fields are withheld; "
            "say where B-scan 0 lies with --first-bscan."
        )


def for_grid(fovea: Fovea | None, fields: Sequence[Field]) -> Iterator[str]:
    """What is amiss with the ETDRS grid on a raster that can be measured."""
    if fovea is None:
        yield (
            "fovea_not_found: ETDRS fields and volumes within 1, 3 and 6 mm are withheld; "
            "place the fovea with --fovea."
        )
    elif fovea.evidence is not None and fovea.evidence < CLEAR_EVIDENCE:
        yield "fovea_uncertain: The fovea is indistinct; check it, and move it with --fovea."
    if partial := [field for field in fields if field.coverage < FULL_COVERAGE]:
        centre = ", the central one too" if partial[0].ring == "central" else ""
        yield (
            f"fields_incomplete: The scan does not show all of {len(partial)} of the 9 ETDRS "
            f"fields{centre}; values rest on the part shown, or are withheld if that is too small."
        )

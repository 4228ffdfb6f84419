"""Which flags say why a measurement is withheld or incomplete."""

from collections.abc import Iterator

import numpy as np

from monai_ext.flags import Flag
from monai_ext.flags import measurements as flags
from monai_ext.measurements.etdrs import FULL_COVERAGE
from monai_ext.measurements.figures import WHOLE_SCAN, Figures, Regions
from monai_ext.measurements.fovea import CLEAR_EVIDENCE
from monai_ext.measurements.maps import Maps
from monai_ext.measurements.thickness import NOTABLE_STRETCH, stretch_by_tilt
from monai_ext.schemes import LabelScheme

# Bridges are mentioned if those in a scan's middle make up this share of it.
NOTABLE_BRIDGES = 0.002


def explain(
    maps: Maps, numbers: Figures, regions: Regions, scheme: LabelScheme, bridged: np.ndarray
) -> Iterator[Flag]:
    """The flags for a scan that shows a retina. `bridged` is ``(W, D)`` bool."""
    yield from _for_geometry(maps)
    if not scheme.boundaries:
        yield flags.NO_BOUNDARIES
    if maps.geometry.spacing.axial_um is None or maps.geometry.pattern == "unrelated":
        return
    whole = regions[WHOLE_SCAN]
    if (share := whole.share(bridged)) and whole.share(bridged & whole.core) > NOTABLE_BRIDGES:
        yield flags.GAPS_BRIDGED(share=share)
    if None in numbers.mean_thickness_um.values():
        yield flags.MEAN_THICKNESS_WITHHELD
    heights_um = [size.max_height_um for size in numbers.lesions.values()]
    if (maps.raster or maps.is_line) and None in heights_um:
        yield flags.LESIONS_WITHHELD(share=1 - numbers.lesion_coverage)
    if (excess := stretch_by_tilt(maps.tilt_degrees)) > NOTABLE_STRETCH:
        yield flags.TILTED(degrees=maps.tilt_degrees, excess=excess)
    if maps.raster and not maps.of_disc:
        yield from _for_grid(maps, numbers, regions)


def _for_geometry(maps: Maps) -> Iterator[Flag]:
    """What a scan cannot give, whatever it shows."""
    geometry = maps.geometry
    axial_um, lateral_um, bscan_um = geometry.spacing
    is_raster = geometry.pattern == "raster" and not maps.is_line
    if maps.is_line:
        yield flags.SINGLE_BSCAN
    elif not is_raster:
        yield flags.NOT_A_RASTER(pattern=geometry.pattern)

    unplaced = is_raster and bscan_um is None and geometry.bscan_positions_um is None
    if axial_um is None or (lateral_um is None and (is_raster or maps.is_line)) or unplaced:
        axes = zip(("AXIAL", "LATERAL", "BSCAN")[: 2 + is_raster], geometry.spacing, strict=False)
        yield flags.SPACING_UNKNOWN(values=" ".join(f"{um:g}" if um else name for name, um in axes))
    elif is_raster and maps.raster is None:
        yield flags.BSCANS_UNORDERED
    if geometry.fundus_aligned and geometry.eye is None:
        yield flags.EYE_UNKNOWN
    if geometry.fundus_aligned and geometry.first_bscan is None:
        yield flags.BSCAN_ORDER_UNKNOWN


def _for_grid(maps: Maps, numbers: Figures, regions: Regions) -> Iterator[Flag]:
    """What is amiss with the ETDRS grid on a raster of the macula."""
    fovea = maps.fovea
    if fovea is None:
        yield flags.FOVEA_NOT_FOUND
        return
    if fovea.contested:
        yield flags.FOVEA_CONTESTED(ascan=fovea.ascan, bscan=fovea.bscan)
    elif fovea.evidence is not None and fovea.evidence < CLEAR_EVIDENCE:
        yield flags.FOVEA_UNCERTAIN(ascan=fovea.ascan, bscan=fovea.bscan)

    tables = [
        *numbers.etdrs_thickness_um.values(),
        *({**size.etdrs_volume_nl, **size.volume_within_nl} for size in numbers.lesions.values()),
    ]
    withheld = any(table[key] is None for table in tables for key in table if key in regions)
    shares = [share for share in numbers.etdrs_coverage.values() if share is not None]
    if withheld or min(shares) < FULL_COVERAGE:
        yield flags.FIELDS_INCOMPLETE

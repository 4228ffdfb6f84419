"""How our boundaries differ from those that the device stored with the scan."""

from typing import NamedTuple

import numpy as np

from monai_ext.measurements import etdrs
from monai_ext.measurements.change import Visit
from monai_ext.measurements.coverage import Region
from monai_ext.measurements.thickness import RETINA


class DeviceDifference(NamedTuple):
    """Ours less the device's, over the measured columns for which the device has a value.

    Attributes:
        share: The share of the measured columns that were compared.
    """

    mean_um: float
    mean_absolute_um: float
    percentile_95_um: float
    share: float


class FieldAgreement(NamedTuple):
    """The device's mean thickness in a field, and ours less it, unless too little is compared."""

    coverage: float
    device_um: float | None = None
    difference_um: float | None = None


class DeviceAgreement(NamedTuple):
    """Our boundaries beside the device's.

    Attributes:
        differences: For each boundary that both have, and for `RETINA` if those are ILM and BM.
        thickness_map_um: ``(W, D)`` our thickness less the device's, NaN where either has none.
        fields: By ETDRS field, if the grid could be placed.
    """

    differences: dict[str, DeviceDifference]
    thickness_map_um: np.ndarray | None
    fields: dict[str, FieldAgreement]


def compare_with_device(visit: Visit) -> DeviceAgreement | None:
    """Compare where the scan has the device's boundaries, ours, and an axial spacing."""
    measurements, rows, theirs = visit.measurements, visit.segmentation.rows, visit.scan.device_rows
    axial_um, valid = measurements.geometry.spacing.axial_um, measurements.quality.valid
    if rows is None or axial_um is None:
        return None
    maps_um = {
        name: np.where(valid, (ours - theirs[name]) * axial_um, np.nan)
        for name, ours in zip(visit.segmentation.scheme.boundaries, rows, strict=True)
        if name in theirs
    }
    if {"ILM", "BM"} <= maps_um.keys():
        maps_um[RETINA] = maps_um["BM"] - maps_um["ILM"]
    differences = {
        name: _summarise(known_um, valid.sum())
        for name, values_um in maps_um.items()
        if (known_um := values_um[np.isfinite(values_um)]).size
    }
    if RETINA not in differences:
        return DeviceAgreement(differences, None, {}) if differences else None
    fields = {}
    if measurements.grid and measurements.fovea:
        device_um = (theirs["BM"] - theirs["ILM"]) * axial_um
        regions = etdrs.lay_grid(measurements.grid, measurements.fovea, measurements.geometry)
        fields = {
            name: _in_field(regions[name], device_um, maps_um[RETINA])
            for name in etdrs.FIELD_NAMES
            if name in regions
        }
    return DeviceAgreement(differences, maps_um[RETINA], fields)


def _in_field(region: Region, device_um: np.ndarray, difference_um: np.ndarray) -> FieldAgreement:
    known = np.isfinite(difference_um)
    if (coverage := region.share(known)) < etdrs.MIN_COVERAGE:
        return FieldAgreement(coverage)
    weights = region.areas_um2[known]
    means_um = (float(np.average(um[known], weights=weights)) for um in (device_um, difference_um))
    return FieldAgreement(coverage, *means_um)


def _summarise(differences_um: np.ndarray, measured_count: int) -> DeviceDifference:
    distances_um = np.abs(differences_um)
    return DeviceDifference(
        float(differences_um.mean()),
        float(distances_um.mean()),
        float(np.percentile(distances_um, 95)),
        float(differences_um.size / measured_count),
    )

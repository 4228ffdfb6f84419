"""Read B-scans from PNG, JPEG, BMP and TIFF files: one, a stack, or a numbered series.

Resolution tags describe print size, so only OME's and ImageJ's calibrations give a spacing.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import tifffile

from monai_ext.errors import InputError
from monai_ext.geometry import Geometry, Spacing
from monai_ext.io.guards import format_shape
from monai_ext.io.images import is_tiff, open_tiff, read_image_files, read_pages
from monai_ext.io.scan_lines import offsets_of_numbers
from monai_ext.io.source import ScanSource, StoredScan
from monai_ext.io.spacing import MAX_NATIVE_AXIAL_UM

MICROMETRES = ("µm", "μm", "um", "micron", "microns", "\\u00b5m")
UM_PER_UNIT = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6} | dict.fromkeys(MICROMETRES, 1.0)


def read(source: ScanSource) -> StoredScan:
    """Read one file, or the numbered files of a folder."""
    bscans = read_image_files(source.files) if source.numbers else read_pages(source.path)
    spacing = _calibration(source.files[0]) if is_tiff(source.files[0]) else Spacing()
    row_um, column_um, page_um = spacing
    if row_um and column_um and page_um and page_um < min(row_um, column_um, MAX_NATIVE_AXIAL_UM):
        # The pages are en-face slices, each one row deep.
        return StoredScan(bscans.transpose(1, 0, 2), Geometry(Spacing(page_um, column_um, row_um)))
    return StoredScan(bscans, Geometry(spacing), offsets_of_numbers(list(source.numbers)))


def _calibration(path: Path) -> Spacing:
    """The distances between a TIFF's rows, columns and pages, if its pages are one stack."""
    with open_tiff(path) as tiff:
        if len(tiff.pages) > 1:
            _check_one_stack(tiff)
        if tiff.ome_metadata:
            return _ome_spacing(tiff.ome_metadata)
        if tiff.imagej_metadata:
            return _imagej_spacing(tiff.imagej_metadata, tiff.pages.first.resolution)
    return Spacing()


def _check_one_stack(tiff: tifffile.TiffFile) -> None:
    if tiff.is_ome and len(tiff.series) > 1:
        raise InputError(f"holds {len(tiff.series)} images; save each as a file of its own")
    axes = zip(tiff.series[0].axes, tiff.series[0].shape, strict=True)
    lengths = [length for axis, length in axes if axis not in "YXS" and length > 1]
    if len(lengths) > 1:
        raise InputError(
            f"holds {format_shape(lengths)} pages, so repeats, time points or channels of a "
            "volume; save each as a file of its own"
        )


def _ome_spacing(xml: str) -> Spacing:
    pixels = ElementTree.fromstring(xml).find(".//{*}Pixels")
    stated = {} if pixels is None else pixels.attrib
    sizes = (f"PhysicalSize{axis}" for axis in "YXZ")
    return Spacing(*(_to_um(stated.get(size), stated.get(f"{size}Unit", "µm")) for size in sizes))


def _imagej_spacing(stated: Mapping[str, Any], pixels_per_unit: tuple[float, float]) -> Spacing:
    across, down = pixels_per_unit
    unit = stated.get("unit")
    return Spacing(
        _to_um(down and 1 / down, stated.get("yunit", unit)),
        _to_um(across and 1 / across, unit),
        _to_um(stated.get("spacing"), stated.get("zunit", unit)),
    )


def _to_um(size: float | str | None, unit: str | None) -> float | None:
    """Both formats' programs give an axis that was never calibrated the size 1."""
    scale = UM_PER_UNIT.get(str(unit).lower())
    return abs(float(size)) * scale if size and scale and float(size) != 1 else None

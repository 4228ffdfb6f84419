"""Read Heidelberg Spectralis exports (`.vol`, `.e2e` and XML) with eyepy's definitions of them.

eyepy's volumes are bypassed: they refuse circles and stars, merge or drop series, and call an
unknown eye the left.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree

import numpy as np

from monai_ext.errors import InputError
from monai_ext.flags import Flag
from monai_ext.flags.formats import SERIES_INCOMPLETE, SPACING_INCOMPLETE
from monai_ext.geometry import Pattern, Spacing
from monai_ext.io.guards import check_complete, check_shape
from monai_ext.io.images import read_image_files, stack_bscans
from monai_ext.io.intensity import linear_to_display
from monai_ext.io.laterality import eye_named
from monai_ext.io.scan_lines import Layout, lay_out
from monai_ext.io.source import ScanSource, StoredScan

PATTERNS: dict[int, Pattern] = {1: "line", 2: "circle", 5: "radial"}
VOL_HEADER_BYTES = 2048
E2E_CONTAINER_HEADER_BYTES = 60
E2E_INVALID_ABOVE = 1.99
XML_BSCANS = ".//ImageType[Type='OCT'].."


def read_vol(source: ScanSource) -> StoredScan:
    """Read a raw export. Its patient fields are never parsed."""
    from construct import Padding, Struct
    from eyepy.io.he.vol_reader import bscan_format, vol_format

    fields = vol_format.subcons
    names = [field.name for field in fields]
    header_format = Struct(
        *fields[: names.index("exam_time")],
        Padding(8),
        *fields[names.index("scan_pattern") : names.index("id")],
    )
    with source.path.open("rb") as file:
        header = header_format.parse_stream(file)
        height, width, depth = header.size_y, header.size_x, header.n_bscans
        check_shape((height, width, depth))
        start = VOL_HEADER_BYTES + header.size_x_slo * header.size_y_slo
        stride = header.bscan_hdr_size + 4 * height * width
        check_complete(source.path, start + depth * stride)
        file.seek(start)
        bscans, lines_mm = np.empty((depth, height, width), dtype=np.uint8), []
        for bscan in bscans:
            stored = bscan_format.parse_stream(file, size_x=width, size_y=height)
            bscan[:] = linear_to_display(stored.data[None])[0]
            lines_mm.append((stored.start_x, stored.start_y, stored.end_x, stored.end_y))
    layout = _lay_out(lines_mm, header.scan_pattern)
    spacing_mm = (header.scale_y, header.scale_x, layout.step or header.distance)
    return _stored_scan(bscans, layout, spacing_mm, header.scan_position)


def list_e2e_series(path: Path) -> list[int]:
    """The indices of the series of an E2E file that hold B-scans."""
    with _open_e2e(path) as reader:
        return [index for index, series in enumerate(reader.series) if _e2e_slices(series)]


def read_e2e(source: ScanSource) -> StoredScan:
    """Read one series. The file gives positions in degrees, so only the axial spacing is known."""
    from eyepy.io.he.e2e_format import TypesEnum

    with _open_e2e(source.path) as reader:
        series = reader.series[source.series]
        slices = _e2e_slices(series)
        metas = [piece.get_meta() for piece in slices]
        first = metas[0]
        check_shape((first["size_y"], first["size_x"], len(slices)))
        sides = series.folders.get(TypesEnum.laterality)
        side = sides[0].data.laterality.name if sides else None
        bscans = []
        for piece in slices:
            linear = piece.get_bscan()
            linear[linear > E2E_INVALID_ABOVE] = 0
            bscans.append(linear_to_display(linear[None])[0])
    lines = [(*meta["start_pos"], *meta["end_pos"]) for meta in metas]
    layout = _lay_out(lines, first["scan_pattern"])
    flags = [SPACING_INCOMPLETE]
    if first["n_bscans"] > len(slices):
        flags.append(SERIES_INCOMPLETE(found=len(slices), total=first["n_bscans"]))
    return _stored_scan(stack_bscans(bscans), layout, (first["scale_y"], None, None), side, flags)


def is_spectralis_xml(path: Path) -> bool:
    """Whether an XML file is a Heidelberg export."""
    with path.open("rb") as file:
        return b"<HEDX" in file.read(4096)


def list_xml_series(path: Path) -> dict[int, list[Path]]:
    """For each series of an XML export that holds B-scans, their image files."""
    listed = enumerate(_xml_files(path, series.findall(XML_BSCANS)) for series in _xml_series(path))
    return {index: files for index, files in listed if files}


def list_xml_images(path: Path) -> list[Path]:
    """Every image that belongs to an XML export, localisers included."""
    images = [image for series in _xml_series(path) for image in series.findall(".//ImageData/..")]
    return _xml_files(path, images)


def read_xml(source: ScanSource) -> StoredScan:
    """Read one series of an XML export, whose B-scans are image files beside it."""
    from eyepy.io.he.xml_reader import xml_bscan_format, xml_format

    def look_up(element: ElementTree.Element, field: tuple[str, Any]) -> float | None:
        query, convert = field
        return convert(element.findall(query))

    series = _xml_series(source.path)[source.series or 0]
    images = series.findall(XML_BSCANS)
    ends = [xml_bscan_format[name] for name in ("start_x", "start_y", "end_x", "end_y")]
    layout = _lay_out([[look_up(image, end) for end in ends] for image in images], None)
    if images[0].find("OphthalmicAcquisitionContext/Center") is not None:
        layout = Layout(np.arange(len(images)), "circle")
    axial_mm, lateral_mm = (look_up(series, xml_format[name]) for name in ("scale_y", "scale_x"))
    bscans = read_image_files(_xml_files(source.path, images))
    spacing_mm = (axial_mm, lateral_mm, layout.step)
    return _stored_scan(bscans, layout, spacing_mm, series.findtext("Laterality"))


def _lay_out(lines: Sequence[Sequence[float | None]], pattern_code: int | None) -> Layout:
    """Lay out lines of (start x, start y, end x, end y), unless the header names a non-raster."""
    if pattern_code in PATTERNS:
        return Layout(np.arange(len(lines)), PATTERNS[pattern_code])
    ends = np.array(lines, dtype=float)
    return lay_out(ends[:, :2], ends[:, 2:] - ends[:, :2])


def _stored_scan(
    bscans: np.ndarray,
    layout: Layout,
    spacing_mm: Sequence[float | None],
    side: str | None,
    flags: Sequence[Flag] = (),
) -> StoredScan:
    geometry = layout.geometry()
    geometry = replace(
        geometry,
        spacing=Spacing(*(step * 1000 if step else None for step in spacing_mm)),
        eye=eye_named(side),
        flags=(*geometry.flags, *flags),
    )
    return StoredScan(bscans[layout.order], geometry, layout.offsets)


def _open_e2e(path: Path) -> Any:
    """Index an E2E file. eyepy stops silently where one is cut short."""
    from eyepy.io.he.e2e_format import header_format, version_format
    from eyepy.io.he.e2e_reader import HeE2eReader

    with path.open("rb") as file:
        if version_format.parse_stream(file).name != "CMDb":
            raise InputError("is not a Heidelberg E2E file; export it again")
        last_chunk = header_format.parse_stream(file).current
        check_complete(path, last_chunk + header_format.sizeof())
    reader = HeE2eReader(path)
    folders = getattr(reader.file_hierarchy, "all_folders", [])
    if max((folder.pos for folder in folders), default=0) < last_chunk:
        raise InputError("its index is cut short; copy it again")
    end = max((folder.start + folder.size for folder in folders), default=0)
    check_complete(path, end + E2E_CONTAINER_HEADER_BYTES)
    return reader


def _e2e_slices(series: Any) -> list[Any]:
    from eyepy.io.he.e2e_format import TypesEnum

    needed = {TypesEnum.bscanmeta, TypesEnum.image}
    return [piece for _, piece in sorted(series.slices.items()) if needed <= set(piece.folders)]


def _xml_series(path: Path) -> list[ElementTree.Element]:
    # Names in these exports are often not in the declared encoding, and are not needed.
    root = ElementTree.fromstring(path.read_text(encoding="utf-8-sig", errors="replace"))
    return root.findall(".//Study/Series")


def _xml_files(path: Path, images: Sequence[ElementTree.Element]) -> list[Path]:
    """Images are named by Windows paths on the exporting computer, and lie beside the XML."""
    beside = {file.name.casefold(): file for file in path.parent.iterdir()}
    names = (PureWindowsPath(image.findtext("ImageData/ExamURL", "")).name for image in images)
    return [beside.get(name.casefold(), path.parent / name) for name in names]

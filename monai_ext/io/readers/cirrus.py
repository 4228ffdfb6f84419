"""Read the headerless `.img` files of Zeiss Cirrus, which are described by their names."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_ext.errors import InputError
from monai_ext.examination import Examination
from monai_ext.flags.formats import CIRRUS_LINE_SPACING, CIRRUS_SPACING
from monai_ext.geometry import Geometry, Spacing
from monai_ext.io.anatomy import region_named
from monai_ext.io.guards import NotAScanError, check_shape
from monai_ext.io.laterality import eye_named
from monai_ext.io.readers.fields import day
from monai_ext.io.readers.series import one_scan_a_series
from monai_ext.io.source import ScanSource, StoredScan

HEIGHT = 1024
DEPTH_UM = 2000.0
CUBE_SIDE_MM = 6.0
EXPORTED_NAME = re.compile(
    r"P?(?P<patient>.*)_(?P<protocol>[^_]+)_(?P<month>\d\d?)-(?P<day>\d\d?)-(?P<year>\d{4})_"
)
CUBE = re.compile(r"(?i)cube[ _-]*(\d+)x(\d+)")
ANGIOGRAPHY = re.compile(r"(?i)angiography[ _-]*(\d+(?:\.\d+)?)x\1[ _-]*mm")
LINES = re.compile(r"(?i)(?<![^\W_])(\d\d?)[ _-]line(?![a-z])|HD[ _-](cross|radial)")
LINES_OF_PROTOCOL = {"cross": 10, "radial": 12}
LINE_WIDTHS = (1024, 4096)
COMPANIONS = re.compile(r"(?i)_(hidef|lslo|iris|noise|flowcube(_z|_raw)?)$")


class ScanProtocol(NamedTuple):
    """How a file's B-scans were taken. Separate lines have no `side_mm`: the operator sets it."""

    width: int
    depth: int
    side_mm: float | None = None


# What a renamed file is known by.
PROTOCOL_BY_BYTES = {
    HEIGHT * protocol.width * protocol.depth: protocol
    for protocol in (
        ScanProtocol(512, 128, CUBE_SIDE_MM),
        ScanProtocol(200, 200, CUBE_SIDE_MM),
        ScanProtocol(1024, 5),
        ScanProtocol(4096, 5),
        ScanProtocol(1024, 21),
    )
}


def list_scans(source: ScanSource) -> list[ScanSource]:
    """A cube is one scan, and each of a file's separate lines is one."""
    if COMPANIONS.search(source.path.stem):
        raise NotAScanError("is a by-product of a Cirrus cube; give the file named cube_z.img")
    protocol = _protocol(source.path)
    if protocol.side_mm:
        return [source]
    return one_scan_a_series(source, dict.fromkeys(range(protocol.depth), ()))


def read(source: ScanSource) -> StoredScan:
    """Read a cube or one line. A file is stored reversed along all three axes."""
    name, (width, depth, side_mm) = source.path.stem, _protocol(source.path)
    bscans = np.fromfile(source.path, dtype=np.uint8)[::-1].reshape(depth, HEIGHT, width)
    spacing, flag = Spacing(DEPTH_UM / HEIGHT), CIRRUS_LINE_SPACING
    if side_mm:
        spacing = Spacing(DEPTH_UM / HEIGHT, 1000 * side_mm / width, 1000 * side_mm / depth)
        flag = CIRRUS_SPACING(side_mm=side_mm)
    else:
        bscans = bscans[[source.series or 0]]
    exported = EXPORTED_NAME.match(name)
    eyes = {eye_named(word) for word in re.findall(r"(?i)(?<![^\W_])O[DS](?![^\W_])", name)}
    geometry = Geometry(
        spacing,
        spacing_origin="nominal",
        eye=eyes.pop() if len(eyes) == 1 else None,
        region=region_named(exported["protocol"] if exported else name),
        flags=(flag,),
    )
    if not exported:
        return StoredScan(bscans, geometry)
    date = day(*exported.group("year", "month", "day"))
    return StoredScan(bscans, geometry, examination=Examination(exported["patient"], date=date))


def _protocol(path: Path) -> ScanProtocol:
    """Go by the name and check it against the size, or go by the size alone."""
    name, size = path.stem, path.stat().st_size
    if named := CUBE.search(name):
        protocol = ScanProtocol(int(named[1]), int(named[2]), CUBE_SIDE_MM)
    elif named := ANGIOGRAPHY.search(name):
        side = round(math.sqrt(size / HEIGHT))
        protocol = ScanProtocol(side, side, float(named[1]))
    elif named := LINES.search(name):
        count = int(named[1] or LINES_OF_PROTOCOL[named[2].lower()])
        width = min(LINE_WIDTHS, key=lambda width: abs(HEIGHT * width * count - size))
        protocol = ScanProtocol(width, count)
    elif size in PROTOCOL_BY_BYTES:
        return PROTOCOL_BY_BYTES[size]
    else:
        raise InputError(
            f"its {size} bytes fit no Cirrus cube or line raster; give it the name under which it "
            "was exported, or export its B-scans as images"
        )
    check_shape((HEIGHT, protocol.width, protocol.depth))
    if size != (expected := HEIGHT * protocol.width * protocol.depth):
        raise InputError(
            f"has {size} bytes where a {protocol.width}×{protocol.depth} scan has {expected}; copy "
            "it again, or export its B-scans as images"
        )
    return protocol

"""Read the headerless `.img` cubes of Zeiss Cirrus, which are described by their file names."""

import re
from pathlib import Path

import numpy as np

from monai_ext.errors import InputError
from monai_ext.flags.formats import CIRRUS_SPACING
from monai_ext.flags.scans import OPTIC_DISC_SCAN
from monai_ext.geometry import Geometry, Spacing
from monai_ext.io.guards import check_shape
from monai_ext.io.laterality import eye_named
from monai_ext.io.source import ScanSource, StoredScan

HEIGHT = 1024
DEPTH_UM = 2000.0
CUBE_SIDE_UM = 6000.0
CUBE_BY_BYTES = {
    HEIGHT * width * depth: (width, depth) for width, depth in ((512, 128), (200, 200))
}


def is_cirrus_companion(path: Path) -> bool:
    """Whether a file is one of the lesser images that are exported beside each cube."""
    return path.stem.lower().endswith(("_hidef", "_lslo", "_iris", "_noise"))


def read(source: ScanSource) -> StoredScan:
    """Read a cube. It is stored reversed along all three axes."""
    name, size = source.path.stem, source.path.stat().st_size
    if named := re.search(r"(?i)cube[ _-]*(\d+)x(\d+)", name):
        width, depth = int(named[1]), int(named[2])
    elif size in CUBE_BY_BYTES:
        width, depth = CUBE_BY_BYTES[size]
    else:
        raise InputError(
            f"its {size} bytes are no Cirrus cube of 512×128 or 200×200; export the cube again "
            "and keep its file name"
        )
    check_shape((HEIGHT, width, depth))
    if size != HEIGHT * width * depth:
        raise InputError(
            f"has {size} bytes where a {width}×{depth} cube has {HEIGHT * width * depth}; "
            "export it again"
        )
    flags = [CIRRUS_SPACING]
    if re.search(r"(?i)optic[ _-]*disc", name):
        flags.append(OPTIC_DISC_SCAN)
    eyes = {eye_named(word) for word in re.findall(r"(?i)(?<![^\W_])O[DS](?![^\W_])", name)}
    geometry = Geometry(
        Spacing(DEPTH_UM / HEIGHT, CUBE_SIDE_UM / width, CUBE_SIDE_UM / depth),
        spacing_origin="nominal",
        eye=eyes.pop() if len(eyes) == 1 else None,
        flags=tuple(flags),
    )
    voxels = np.fromfile(source.path, dtype=np.uint8)[::-1]
    return StoredScan(voxels.reshape(depth, HEIGHT, width), geometry)

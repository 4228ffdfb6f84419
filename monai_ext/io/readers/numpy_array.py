"""Read NumPy's `.npy` and `.npz` files, which state nothing but their array."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from monai_ext.io.guards import NotAScanError, check_shape
from monai_ext.io.source import ScanSource, StoredScan
from monai_ext.io.voxel_grid import orient_array

# The keys under which a scan is looked for among several arrays.
SCAN_KEYS = ("image", "images", "volume", "oct", "scan", "bscans")


def list_scans(source: ScanSource) -> list[ScanSource]:
    """An array that is no image, or an archive without one, is no scan."""
    with _open_array(source.path):
        return [source]


def read(source: ScanSource) -> StoredScan:
    """Read a B-scan, or a volume whose axes are in any order. Nothing is ever unpickled."""
    with _open_array(source.path) as stream:
        return orient_array(npy.read_array(stream, allow_pickle=False))


@contextmanager
def _open_array(path: Path) -> Iterator[IO[bytes]]:
    """The scan's array as a stream, after checking its header."""
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            yield _checked(file)
        return
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        if len(members) > 1:
            members = [name for name in members if Path(name).stem.lower() in SCAN_KEYS]
        if len(members) != 1:
            raise NotAScanError("has not one array that is the scan; save it under the key 'image'")
        with archive.open(members[0]) as member:
            yield _checked(member)


def _checked(stream: IO[bytes]) -> IO[bytes]:
    is_first = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
    if len(shape) < 2 or dtype.kind not in "uif":
        raise NotAScanError(f"is no image but {dtype.name} of the shape {shape}; give the scan")
    check_shape(shape)
    stream.seek(0)
    return stream

"""Read MetaImage and NRRD with ITK."""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib

from monai_ext.errors import InputError
from monai_ext.io.guards import check_complete, check_shape, format_shape
from monai_ext.io.intensity import to_grey
from monai_ext.io.source import ScanSource, StoredScan
from monai_ext.io.voxel_grid import VoxelGrid, orient_grid

# These modules load in 0.4 s. By way of `itk.MetaImageIO` they take 3 s and 430 MB. SWIG warns as
# it loads them, and ends the process where warnings are errors.
with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    from itk.ITKCommonBasePython import itkImageIORegion
    from itk.itkMetaImageIOPython import itkMetaImageIO
    from itk.itkNrrdImageIOPython import itkNrrdImageIO
    from itk.itkPyBufferPython import itkPyBufferIUC2

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
MAX_HEADER_BYTES = 1 << 16
DATA_FILE = re.compile(rb"(?m)^(?:ElementDataFile[ \t]*=|data ?file:)[ \t]*(.*?)[ \t]*\r?\n")
METAIMAGE_FIELDS = (b"NDims", b"DimSize", b"ElementType")


def list_scans(source: ScanSource) -> list[ScanSource]:
    """A header's scan depends on the file of its pixels too."""
    return [replace(source, files=(source.path, *companions(source.path)))]


def companions(path: Path) -> list[Path]:
    """The file of a header's pixels, if there is one."""
    return [pixels] if (pixels := detached_data_file(path)) and pixels.is_file() else []


def read(source: ScanSource) -> StoredScan:
    """Read a volume or a B-scan whose axes are in any order."""
    return orient_grid(read_grid(source.path))


def detached_data_file(path: Path) -> Path | None:
    """The file that holds the pixels of a header, unless they follow the header itself."""
    found = DATA_FILE.search(_header(path))
    if found is None or found[1].upper() == b"LOCAL":
        return None
    return path.parent / found[1].decode(errors="surrogateescape")


def read_grid(path: Path, *, labels: bool = False) -> VoxelGrid:
    """Read a 2D or 3D image. Channels are a grey image's colours, which `labels` cannot have."""
    header = _header(path)
    is_nrrd = header.startswith(b"NRRD")
    # ITK's MetaImage parser would print its complaints, so it gets only what it can parse.
    if not is_nrrd and not (
        DATA_FILE.search(header) and all(f in header for f in METAIMAGE_FIELDS)
    ):
        raise InputError("has no complete MetaImage or NRRD header; export it again")
    if (data_file := detached_data_file(path)) and not data_file.is_file():
        raise InputError(f"its pixels, {data_file.name}, are missing; put that file beside it")
    reader = (itkNrrdImageIO if is_nrrd else itkMetaImageIO).New()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    axes = range(reader.GetNumberOfDimensions())
    shape, channels = [reader.GetDimensions(axis) for axis in axes], reader.GetNumberOfComponents()
    check_shape(shape)
    if len(shape) < 2 or max(shape[3:], default=1) > 1 or channels > 4:
        raise InputError(
            f"is {format_shape([*shape, channels])}; save one 2D or 3D image to a file"
        )
    if labels and channels > 1:
        raise InputError("has overlapping segments in layers; export them as one label map")
    if not is_nrrd:
        _check_metaimage_pixels(path, header, reader.GetImageSizeInBytes())

    voxels = _read_pixels(reader, shape)
    voxels = (to_grey(voxels) if channels > 1 else voxels[..., 0]).T.reshape(shape[:3])
    count, affine = voxels.ndim, np.eye(4)
    for axis in range(count):
        affine[:count, axis] = np.multiply(
            reader.GetDirection(axis)[:count], reader.GetSpacing(axis)
        )
        affine[axis, 3] = reader.GetOrigin(axis)
    return VoxelGrid(voxels, LPS_TO_RAS @ affine)


def _read_pixels(reader: Any, shape: list[int]) -> np.ndarray:
    """Have an ITK `ImageIO` fill an array, indexed by its axes in reverse and then by channel."""
    name = reader.GetComponentTypeAsString(reader.GetComponentType())
    kind = "f" if name in ("float", "double") else "u" if name.startswith("unsigned") else "i"
    dtype = f"{kind}{reader.GetComponentSize()}"
    voxels = np.zeros((*shape[::-1], reader.GetNumberOfComponents()), dtype)
    region = itkImageIORegion(len(shape))
    for axis, length in enumerate(shape):
        region.SetSize(axis, length)
    reader.SetIORegion(region)
    as_bytes = itkPyBufferIUC2.GetImageViewFromArray(voxels.reshape(shape[-1], -1).view(np.uint8))
    reader.Read(as_bytes.GetBufferPointer())
    return voxels


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_HEADER_BYTES) + b"\n"


def _check_metaimage_pixels(path: Path, header: bytes, expected_bytes: int) -> None:
    """ITK would fill in what is cut short or fails to inflate, and carry on."""
    data_file, last_line = detached_data_file(path), DATA_FILE.search(header)
    start = last_line.end() if last_line and not data_file else 0
    if not re.search(rb"(?im)^CompressedData\s*=\s*[t1]", header):
        check_complete(data_file or path, start + expected_bytes)
        return
    inflater = isal_zlib.decompressobj(wbits=32 + 15)  # Either a zlib or a gzip header.
    stated = re.search(rb"CompressedDataSize[\s=]*(\d*)", header[: start or None])
    stored = (data_file or path).read_bytes()[start:][: int(stated[1] or 0) if stated else None]
    pixels = inflater.decompress(stored, expected_bytes + 1)
    if len(pixels) != expected_bytes or not inflater.eof:
        raise InputError("its compressed pixels are cut short or damaged; copy it again")

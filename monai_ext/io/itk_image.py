"""Read MetaImage and NRRD with SimpleITK."""

import math
import re
from pathlib import Path

import numpy as np
from isal import isal_zlib

from monai_ext.errors import InputError
from monai_ext.io.guards import check_complete, check_shape, format_shape
from monai_ext.io.intensity import to_grey
from monai_ext.io.voxel_grid import VoxelGrid

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
MAX_HEADER_BYTES = 1 << 16
DATA_FILE = re.compile(rb"(?m)^(?:ElementDataFile[ \t]*=|data ?file:)[ \t]*(.*?)[ \t]*\r?\n")
METAIMAGE_FIELDS = (b"NDims", b"DimSize", b"ElementType")


def detached_data_file(path: Path) -> Path | None:
    """The file that holds the pixels of a header, unless they follow the header itself."""
    found = DATA_FILE.search(_header(path))
    if found is None or found[1].upper() == b"LOCAL":
        return None
    return path.parent / found[1].decode(errors="surrogateescape")


def read_itk_image(path: Path, *, labels: bool = False) -> VoxelGrid:
    """Read a 2D or 3D image. Channels are a grey image's colours, which `labels` cannot have."""
    import SimpleITK

    header = _header(path)
    is_nrrd = header.startswith(b"NRRD")
    # ITK's MetaImage parser would print its complaints, so it gets only what it can parse.
    if not is_nrrd and not (
        DATA_FILE.search(header) and all(f in header for f in METAIMAGE_FIELDS)
    ):
        raise InputError("has no complete MetaImage or NRRD header; export it again")
    if (data_file := detached_data_file(path)) and not data_file.is_file():
        raise InputError(f"its pixels, {data_file.name}, are missing; put that file beside it")
    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    shape, channels = reader.GetSize(), reader.GetNumberOfComponents()
    check_shape(shape)
    if len(shape) < 2 or max(shape[3:], default=1) > 1 or channels > 4:
        raise InputError(
            f"is {format_shape([*shape, channels])}; save one 2D or 3D image to a file"
        )
    if labels and channels > 1:
        raise InputError("has overlapping segments in layers; export them as one label map")
    if not is_nrrd:
        value_bytes = SimpleITK.Image(1, 1, reader.GetPixelID()).GetSizeOfPixelComponent()
        _check_metaimage_pixels(path, header, math.prod(shape) * channels * value_bytes)

    voxels = SimpleITK.GetArrayFromImage(reader.Execute())
    voxels = (to_grey(voxels) if channels > 1 else voxels).T.reshape(shape[:3])
    count, affine = voxels.ndim, np.eye(4)
    steps = np.reshape(reader.GetDirection(), (len(shape), -1)) * reader.GetSpacing()
    affine[:count, :count], affine[:count, 3] = steps[:count, :count], reader.GetOrigin()[:count]
    return VoxelGrid(voxels, LPS_TO_RAS @ affine)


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

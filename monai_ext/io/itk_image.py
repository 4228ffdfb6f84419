"""Read MetaImage and NRRD with ITK."""

import functools
import re
import threading
import warnings
from pathlib import Path
from typing import Any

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
# Two threads that load ITK at once register its classes twice, with thousands of warnings.
_LOADING = threading.Lock()


def detached_data_file(path: Path) -> Path | None:
    """The file that holds the pixels of a header, unless they follow the header itself."""
    found = DATA_FILE.search(_header(path))
    if found is None or found[1].upper() == b"LOCAL":
        return None
    return path.parent / found[1].decode(errors="surrogateescape")


def read_itk_image(path: Path, *, labels: bool = False) -> VoxelGrid:
    """Read a 2D or 3D image. Channels are a grey image's colours, which `labels` cannot have."""
    with _LOADING:
        itk = _load_itk()
    header = _header(path)
    is_nrrd = header.startswith(b"NRRD")
    # ITK's MetaImage parser would print its complaints, so it gets only what it can parse.
    if not is_nrrd and not (
        DATA_FILE.search(header) and all(f in header for f in METAIMAGE_FIELDS)
    ):
        raise InputError("has no complete MetaImage or NRRD header; export it again")
    if (data_file := detached_data_file(path)) and not data_file.is_file():
        raise InputError(f"its pixels, {data_file.name}, are missing; put that file beside it")
    image_io = itk["NrrdImageIO" if is_nrrd else "MetaImageIO"].New()
    image_io.SetFileName(str(path))
    image_io.ReadImageInformation()
    shape = [image_io.GetDimensions(axis) for axis in range(image_io.GetNumberOfDimensions())]
    channels = image_io.GetNumberOfComponents()
    check_shape(shape)
    if len(shape) < 2 or max(shape[3:], default=1) > 1 or channels > 4:
        raise InputError(
            f"is {format_shape([*shape, channels])}; save one 2D or 3D image to a file"
        )
    if labels and channels > 1:
        raise InputError("has overlapping segments in layers; export them as one label map")
    if not is_nrrd:
        _check_metaimage_pixels(path, header, image_io.GetImageSizeInBytes())

    stored_type = image_io.GetComponentTypeAsString(image_io.GetComponentType())
    code = {"unsigned_char": "UC", "unsigned_short": "US", "short": "SS"}.get(stored_type, "F")
    image_type = f"{'VI' if channels > 1 else 'I'}{code}3"
    reader = getattr(itk["ImageFileReader"], image_type).New()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    reader.Update()
    voxels = getattr(itk["PyBuffer"], image_type).GetArrayFromImage(reader.GetOutput())
    voxels = np.asarray(to_grey(voxels) if channels > 1 else voxels).T
    if code == "F" and stored_type not in ("float", "double"):
        voxels = voxels.astype(np.int32)

    affine = np.eye(4)
    for axis in range(count := min(len(shape), 3)):
        direction = np.array(image_io.GetDirection(axis)[:count])
        affine[:count, axis] = direction * image_io.GetSpacing(axis)
        affine[axis, 3] = image_io.GetOrigin(axis)
    return VoxelGrid(voxels[..., 0] if count == 2 else voxels, LPS_TO_RAS @ affine)


@functools.cache
def _load_itk() -> dict[str, Any]:
    """Load only the classes needed here. `itk.imread` loads every format, in thrice the time."""
    from itk.support.base import itk_load_swig_module

    classes: dict[str, Any] = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "builtin type .* has no __module__", DeprecationWarning)
        for module in ("ITKIOImageBase", "ITKIOMeta", "ITKIONRRD", "ITKBridgeNumPy"):
            itk_load_swig_module(module, classes)
    return classes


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
    pixels = inflater.decompress((data_file or path).read_bytes()[start:], expected_bytes + 1)
    if len(pixels) != expected_bytes or not inflater.eof:
        raise InputError("its compressed pixels are cut short or damaged; copy it again")

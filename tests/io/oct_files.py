"""Write a small retina in every format, following each format's specification."""

import imagecodecs
import jpeg_ls
import nibabel
import numpy as np
import pydicom
import pytest
import scipy.io
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from monai_ext.errors import InputError
from monai_ext.io.reading import read_scan
from tests.io.sample import (
    AXIAL_MM,
    BSCAN_MM,
    LATERAL_MM,
    SPACING_UM,
    bscans_of,
    raster_lines,
    retina,
    star_lines,
)
from tests.io.spectralis_files import write_e2e, write_vol, write_xml
from tests.io.topcon_files import write_topcon

__all__ = ["SPACING_UM", "raster_lines", "retina", "star_lines"]


def codes(scan):
    return {flag.code for flag in scan.geometry.flags}


def refusal(source, **options):
    """The message with which reading fails. It must be one line."""
    with pytest.raises(InputError) as caught:
        read_scan(source, **options)
    assert len(str(caught.value).splitlines()) == 1
    return str(caught.value)


def write_nifti(path, image, axes=(1, 0, 2), steps=(AXIAL_MM, LATERAL_MM, BSCAN_MM), unit="mm"):
    affine = np.diag([*np.take(steps, axes), *[1] * (4 - len(axes))]).astype(float)
    affine[:3, 3] = (1, -2, 3)
    nifti = nibabel.Nifti1Image(image.transpose(axes), affine)
    nifti.header.set_xyzt_units(unit)
    nifti.to_filename(path)
    return path


def write_metaimage(path, image, axes=(1, 0, 2), compress=False):
    voxels = image.transpose(axes)
    pixels = voxels.tobytes("F")
    pixels = imagecodecs.zlib_encode(pixels) if compress else pixels
    detached = path.suffix.lower() == ".mhd"
    kind = {"uint8": "UCHAR", "uint16": "USHORT", "int32": "INT", "float64": "DOUBLE"}
    fields = {
        "ObjectType": "Image",
        "NDims": [len(axes)],
        "BinaryData": True,
        "CompressedData": compress,
        **({"CompressedDataSize": len(pixels)} if compress else {}),
        "Offset": [1, -2, 3][: len(axes)],
        "ElementSpacing": np.take([AXIAL_MM, LATERAL_MM, BSCAN_MM], axes),
        "DimSize": voxels.shape,
        "ElementType": f"MET_{kind[image.dtype.name]}",
        "ElementDataFile": path.with_suffix(".raw").name if detached else "LOCAL",
    }
    lines = (f"{key} = {' '.join(map(str, np.ravel(value)))}\n" for key, value in fields.items())
    path.write_bytes("".join(lines).encode() + (b"" if detached else pixels))
    if detached:
        path.with_suffix(".raw").write_bytes(pixels)
    return path


def write_nrrd(path, voxels, affine=None):
    """Write uint8 as 3D Slicer does: gzipped and in LPS. A fourth axis, the first, is a list."""
    affine = np.diag([AXIAL_MM, LATERAL_MM, BSCAN_MM, 1]) if affine is None else affine
    *directions, origin = ("({},{},{})".format(*c) for c in affine[:3].T * [-1, -1, 1])
    listed = voxels.ndim == 4
    header = (
        f"NRRD0004\ntype: unsigned char\ndimension: {voxels.ndim}\n"
        f"space: left-posterior-superior\nsizes: {' '.join(map(str, voxels.shape))}\n"
        f"space directions: {'none ' * listed}{' '.join(directions)}\n"
        f"kinds: {'list ' * listed}domain domain domain\nencoding: gzip\n"
        f"space origin: {origin}\nSegment0_Name:=fluid\n\n"
    )
    path.write_bytes(header.encode() + imagecodecs.gzip_encode(voxels.tobytes("F")))
    return path


def write_mat(path, image, compress=True):
    variables = {"automaticFluid": np.full((8, 9), np.nan), "images": image, "after": np.eye(3)}
    scipy.io.savemat(path, variables, do_compression=compress, appendmat=False)
    return path


def write_numpy(path, image):
    with path.open("wb") as file:
        (np.save if path.suffix == ".npy" else np.savez_compressed)(file, image)
    return path


def write_tiff(path, image, **options):
    tifffile.imwrite(path, bscans_of(image), **{"photometric": "minisblack", **options})
    return path


def write_folder(folder, image, name="bscan_{}.png", numbers=None):
    folder.mkdir(parents=True, exist_ok=True)
    for number, bscan in zip(numbers or range(1, 999), bscans_of(image), strict=False):
        Image.fromarray(bscan).save(folder / name.format(number))
    return folder


def item(**attributes):
    dataset = pydicom.Dataset()
    dataset.update({key: value for key, value in attributes.items() if value is not None})
    return dataset


def planes(offsets, axes=(1, 0, 0, 0, 1, 0)):
    """Per-frame groups for B-scans that lie this many steps below the most superior."""
    return [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, round(-n * BSCAN_MM, 6)])],
            PlaneOrientationSequence=[item(ImageOrientationPatient=list(axes))],
        )
        for n in offsets
    ]


def localiser_lines(lines_mm, orientation="LINEAR"):
    """Per-frame groups for lines on a localiser with pixels of 10 µm."""
    locations = (
        item(
            ReferenceCoordinates=[100.0 * value for value in (y0, x0, y1, x1)],
            OphthalmicImageOrientation=orientation,
        )
        for x0, y0, x1, y1 in lines_mm
    )
    return [item(OphthalmicFrameLocationSequence=[location]) for location in locations]


def write_dicom(path, image, frames="planes", measures=None, encode=None, **attributes):
    """Write Ophthalmic Tomography. `encode` is a transfer syntax and a frame's encoder."""
    height, width, depth = image.shape
    measures = {"PixelSpacing": [AXIAL_MM, LATERAL_MM], **(measures or {})}
    defaults = {
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": uid.OphthalmicTomographyImageStorage,
        "SOPInstanceUID": uid.generate_uid(),
        "StudyInstanceUID": "1.2.3",
        "SeriesInstanceUID": "1.2.3.4",
        "FrameOfReferenceUID": "1.2.3.5",
        "Modality": "OPT",
        "PatientName": "Müller^Test",
        "ImageLaterality": "R",
        "Rows": height,
        "Columns": width,
        "NumberOfFrames": depth,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 8 * image.itemsize,
        "BitsStored": 8 * image.itemsize,
        "HighBit": 8 * image.itemsize - 1,
        "PixelRepresentation": 0,
        "SharedFunctionalGroupsSequence": [item(PixelMeasuresSequence=[item(**measures)])],
        "PerFrameFunctionalGroupsSequence": planes(range(depth)) if frames == "planes" else frames,
    }
    dataset = item(**{**defaults, **attributes})
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = encode[0] if encode else uid.ExplicitVRLittleEndian
    if encode:
        dataset.PixelData = encapsulate([bytes(encode[1](bscan)) for bscan in bscans_of(image)])
    else:
        dataset.PixelData = bscans_of(image).tobytes()
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_dicom_series(folder, image, offsets=None, placed=True, prefix="IM", **attributes):
    """Write one file a B-scan, without extensions and named against their order."""
    folder.mkdir(exist_ok=True)
    for index, offset in enumerate(offsets or range(image.shape[2])):
        frames = planes([offset]) if placed else None
        options = {"InstanceNumber": offset + 1, **attributes}
        write_dicom(folder / f"{prefix}{index * 3 % 7}", image[..., [index]], frames, **options)
    return folder


JPEG_2000 = (uid.JPEG2000Lossless, lambda b: imagecodecs.jpeg2k_encode(b, codecformat="j2k"))
JPEG_LOSSLESS = (uid.JPEGLosslessSV1, lambda b: imagecodecs.jpeg8_encode(b, lossless=True))
JPEG_LS = (uid.JPEGLSLossless, jpeg_ls.encode_array)

# Every format that can hold the retina exactly, by a file name for it.
WRITERS = {
    "a.nii": write_nifti,
    "a.nii.gz": write_nifti,
    "a.mha": write_metaimage,
    "zipped.mha": lambda path, image: write_metaimage(path, image, compress=True),
    "a.nrrd": write_nrrd,
    "a.mat": write_mat,
    "plain.mat": lambda path, image: write_mat(path, image, compress=False),
    "a.tif": write_tiff,
    "lzw.tiff": lambda path, image: write_tiff(path, image, compression="lzw"),
    "a.vol": write_vol,
    "a.e2e": lambda path, image: write_e2e(path, (image, "R")),
    "a.xml": lambda path, image: write_xml(path, (image, "R")),
    "a.fda": write_topcon,
    "a.fds": write_topcon,
    "a.npy": write_numpy,
    "a.npz": write_numpy,
    "a.dcm": write_dicom,
    "jpeg2000.dcm": lambda path, image: write_dicom(path, image, encode=JPEG_2000),
    "lossless.dcm": lambda path, image: write_dicom(path, image, encode=JPEG_LOSSLESS),
    "jpegls.dcm": lambda path, image: write_dicom(path, image, encode=JPEG_LS),
}

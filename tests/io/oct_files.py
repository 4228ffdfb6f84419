"""Write a small retina in every format, following each format's specification."""

import struct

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

SPACING_UM = (4.0, 12.0, 120.0)
AXIAL_MM, LATERAL_MM, BSCAN_MM = (step / 1000 for step in SPACING_UM)


def retina(shape=(48, 64, 5), seed=0):
    """A tilted, speckled band ``(H, W, D)`` that no flip or transposition leaves as it is."""
    height, width, depth = shape
    row, column, bscan = np.ogrid[:height, :width, :depth]
    below = row / height - 0.3 - 0.08 * column / width - 0.04 * bscan / depth
    clean = 25 + 110 * ((below > 0) & (below < 0.3)) + 90 * ((below > 0.22) & (below < 0.3))
    return (clean + np.random.default_rng(seed).integers(-20, 21, shape)).astype(np.uint8)


def bscans_of(image):
    return np.ascontiguousarray(np.moveaxis(image, 2, 0))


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


def write_tiff(path, image, **options):
    tifffile.imwrite(path, bscans_of(image), **{"photometric": "minisblack", **options})
    return path


def write_folder(folder, image, name="bscan_{}.png", numbers=None):
    folder.mkdir(parents=True, exist_ok=True)
    for number, bscan in zip(numbers or range(1, 999), bscans_of(image), strict=False):
        Image.fromarray(bscan).save(folder / name.format(number))
    return folder


def raster_lines(depth, width=64):
    """Start and end (x, y) in mm of each B-scan, from inferior to superior as in Spectralis."""
    return [(1, 6 - n * BSCAN_MM, 1 + width * LATERAL_MM, 6 - n * BSCAN_MM) for n in range(depth)]


def star_lines(depth):
    angles = np.arange(depth) * np.pi / depth
    return [(4 - np.cos(a), 4 - np.sin(a), 4 + np.cos(a), 4 + np.sin(a)) for a in angles]


def write_vol(path, image, lines=None, side=b"OD", pattern=3, invalid=None):
    height, width, depth = image.shape
    header = struct.pack(
        "<12s3I3d2I2dId4sQiI",
        *(b"HSF-OCT-103", width, depth, height, LATERAL_MM, BSCAN_MM, AXIAL_MM, 8, 8, 1, 1, 30, 0),
        *(side, 2**63, pattern, 256 + 4 * width),
    )
    parts = [(header + bytes(36) + "Müller".encode("latin1")).ljust(2048, b"\0"), bytes(64)]
    linear = (image / 255) ** 4
    if invalid is not None:
        linear[invalid] = np.finfo(np.float32).max
    for bscan, line in zip(bscans_of(linear), lines or raster_lines(depth), strict=True):
        start = struct.pack("<12sI4d2I", b"HSF-BS-103", 256 + 4 * width, *line, 1, 256)
        parts += [start.ljust(256 + 4 * width, b"\0"), bscan.astype("<f4").tobytes()]
    path.write_bytes(b"".join(parts))
    return path


def write_e2e(path, *series):
    """Each series is an image, or None for a fundus picture alone, and a side."""
    from eyepy.io.he.e2e_format import Bscan

    by_value = np.argsort(Bscan.LUT)
    entries = []
    for number, (image, side) in enumerate(series, start=1):
        entries.append((number, -1, 2**30, struct.pack("<5I", 4, 33620481, 4, 2, 2) + bytes(4)))
        if side:
            entries.append((number, -1, 11, bytes(14) + side + bytes(12)))
        for n, bscan in enumerate([] if image is None else bscans_of(image)):
            height, width, depth = image.shape
            meta = struct.pack("<3I4f2If", 0, height, width, -9, 5 - n, 9, 5 - n, 0, 0, AXIAL_MM)
            meta = meta.ljust(60, b"\0") + struct.pack("<4I", width, depth, n, 3)
            stored = by_value[np.searchsorted(Bscan.LUT[by_value], (bscan / 255) ** 4)]
            stored[bscan == 0] = 0xFFFF
            pixels = struct.pack("<5I", 2 * bscan.size, 35652097, bscan.size, height, width)
            entries.append((number, 2 * n, 10004, meta.ljust(428, b"\0")))
            entries.append((number, 2 * n, 2**30, pixels + stored.astype("<u2").tobytes()))
    index, containers, first = b"", b"", 140 + 44 * len(entries)
    for number, piece, kind, content in entries:
        place = (140 + len(index), first + len(containers), len(content), 0)
        entry = struct.pack("<4I4i2H2I", *place, 1, 1, number, piece, 1, 0, kind, 0)
        index += entry
        containers += b"MDbData".ljust(16, b"\0") + entry + content
    headers = [
        struct.pack("<12sI20x", b"CMDb", 100),
        struct.pack("<12sI20x4I", b"MDbMDir", 100, 0, 88, 0, 0),
        struct.pack("<12sI20x4I", b"MDbDir", 100, len(entries), 88, 0, 0),
    ]
    path.write_bytes(b"".join(headers) + index + containers)
    return path


def write_xml(path, *series, end="End"):
    """Each series is an image and a side. The images are written beside the XML."""

    def element(kind, pixels, name, context=""):
        Image.fromarray(pixels).convert("RGB").save(path.parent / name)
        return (
            f"<Image><ImageType><Type>{kind}</Type></ImageType><OphthalmicAcquisitionContext>"
            f"<ScaleX>{LATERAL_MM}</ScaleX><ScaleY>{AXIAL_MM}</ScaleY>{context}"
            "</OphthalmicAcquisitionContext><ImageData>"
            f"<ExamURL>file:///C:\\Export\\{name}</ExamURL></ImageData></Image>"
        )

    body = ""
    for number, (image, side) in enumerate(series):
        body += f"<Series><Laterality>{side}</Laterality>"
        body += element("LOCALIZER", image[:30, :30, 0], f"AA{number}.tif")
        for n, (x0, y0, x1, y1) in enumerate(raster_lines(image.shape[2])):
            points = "".join(
                f"<{tag}><Coord><X>{x}</X><Y>{y}</Y></Coord></{tag}>"
                for tag, x, y in (("Start", x0, y0), (end, x1, y1))
            )
            body += element("OCT", image[..., n], f"B{number}E{99 - n}.tif", points)
        body += "</Series>"
    text = (
        '<?xml version="1.0" encoding="UTF-8"?><HEDX><BODY><Patient><LastName>Müller</LastName>'
        f"<Study>{body}</Study></Patient></BODY></HEDX>"
    )
    path.write_bytes(text.encode("latin1"))
    return path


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
    "a.e2e": lambda path, image: write_e2e(path, (image, b"R")),
    "a.xml": lambda path, image: write_xml(path, (image, "R")),
    "a.dcm": write_dicom,
    "jpeg2000.dcm": lambda path, image: write_dicom(path, image, encode=JPEG_2000),
    "lossless.dcm": lambda path, image: write_dicom(path, image, encode=JPEG_LOSSLESS),
    "jpegls.dcm": lambda path, image: write_dicom(path, image, encode=JPEG_LS),
}

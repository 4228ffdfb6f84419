"""Write Spectralis's exports field by field, as other open readers describe real ones.

`.vol`: eyepy and two real headers. E2E: LibE2E, private_eye and eyepy. XML: LibOctData and eyepy.
"""

import struct

import numpy as np
from PIL import Image

from tests.io.sample import (
    AXIAL_MM,
    BSCAN_MM,
    FUNDUS,
    LATERAL_MM,
    bscans_of,
    device_rows,
    raster_lines,
)

INVALID = np.finfo(np.float32).max
FUNDUS_MM = 0.25
EXAM_TICKS = 132_223_104_000_000_000  # 1 January 2020 as a Windows FILETIME.
MM_A_DEGREE = 0.2938  # At a focus of 0.


def reflectivity(image):
    """What HEYEX shows as `image`."""
    return np.exp(image / 255 * 8.285 - 8.3) - 2.44e-4


def stored_rows(image, index):
    """The ILM and BM of one B-scan, as float32 with the mark for no value."""
    rows = np.array([rows[:, index] for rows in device_rows(image.shape).values()], "<f4")
    return np.nan_to_num(rows, nan=INVALID)


def record(size, *fields):
    """Zeros with values at their offsets. Each field is an offset, a format and the values."""
    content = bytearray(size)
    for offset, code, *values in fields:
        struct.pack_into(f"<{code}", content, offset, *values)
    return bytes(content)


def write_vol(path, image, lines=None, side=b"OD", pattern=3, invalid=None, stated_size=None):
    height, width, depth = image.shape
    header_size = 256 + 17 * 4 * width
    header = record(
        2048,
        (0, "12s3I", b"HSF-OCT-103", width, depth, height),
        (24, "3d", LATERAL_MM, BSCAN_MM, AXIAL_MM),
        (48, "2I2dId", *FUNDUS.shape[::-1], FUNDUS_MM, FUNDUS_MM, 30, -1.5),
        (84, "4sQiI", side, EXAM_TICKS, pattern, stated_size or header_size),
        (140, "21s3xd", "Müller7".encode("latin1"), 18264),
    )
    linear = reflectivity(image)
    if invalid is not None:
        linear[invalid] = INVALID
    parts = [header, FUNDUS.tobytes()]
    for index, line in enumerate(lines or raster_lines(depth)):
        start = record(256, (0, "12sI4d2If", b"HSF-BS-103", header_size, *line, 2, 256, 30))
        parts.append((start + stored_rows(image, index).tobytes()).ljust(header_size, b"\0"))
        parts.append(linear[..., index].astype("<f4").tobytes())
    path.write_bytes(b"".join(parts))
    return path


def e2e_image(pixels):
    """The localiser as bytes, or reflectivity with 6 bits of exponent above 10 of mantissa."""
    kind = 0x0201_0201
    if pixels.dtype != np.uint8:
        fraction, exponent = np.frexp(pixels)
        words = (exponent + 62) * 1024 + np.rint((2 * fraction - 1) * 1024)
        kind, pixels = 0x0220_0201, np.where(pixels > 2, 0xFFFF, words).astype("<u2")
    return (
        struct.pack("<5I", pixels.nbytes + 20, kind, pixels.size, *pixels.shape) + pixels.tobytes()
    )


def e2e_series(image, eye, lines=None, focus=0.0, registration=None, invalid=None, extra=()):
    """The records (B-scan, type, content) of a series. Lines are in degrees from the middle.

    A line of six numbers is a circle, with its centre last. A registration is (x, shear, y).
    """
    records = [(-1, 2**30, e2e_image(FUNDUS)), *extra]
    if eye:
        records.append((-1, 3, record(96, (0, "I2s", 1, eye.encode()))))
    if image is None:
        return records
    height, width, depth = image.shape
    linear = reflectivity(image)
    if invalid is not None:
        linear[invalid] = INVALID
    for index, line in enumerate(lines or (np.array(raster_lines(depth, width)) - 4) / MM_A_DEGREE):
        meta = record(
            428,
            (0, "3I4f", 20, height, width, *line[:4]),
            (36, "f", AXIAL_MM),
            (60, "4I2f", width - 2, depth, index, 1 + (len(line) > 4), *line[-2:]),
            (88, "Q", EXAM_TICKS),
            (136, "d", focus * 1000 / 1.043),
        )
        own = [(10004, meta), (2**30, e2e_image(linear[..., index]))]
        own.append((5, record(59, (12, "2H", *FUNDUS.shape), (24, "H", 30))))
        for number, rows in enumerate(stored_rows(image, index)):
            own.append((10019, record(36, (4, "3I", number, 5, width)) + rows.tobytes()))
        if registration:
            x, shear, y = registration
            own.append((10012, record(100, (0, "I12f", 1, 1, 0, x, 0, 0, 0, shear, 1, y, 0, 0, 0))))
        records += [(2 * index, kind, content) for kind, content in own]
    return records


def write_e2e(path, *series, wrapper=b""):
    """Each series is an image and an eye, or `e2e_series`. Directories have 16 entries here."""
    patient = record(131, (0, "31s51s", b"Eva", "Müller".encode("latin1")), (102, "25s", b"7"))
    records = [((7, -1, -1, -1), 9, patient), ((7, 3, -1, -1), 10, b"\1\0\0\0")]
    for number, given in enumerate(series, start=501):
        own = given if isinstance(given, list) else e2e_series(*given)
        records += [((7, 3, number, bscan), kind, content) for bscan, kind, content in own]

    def header(mark, *directory):
        return struct.pack(f"<12sI20s{len(directory)}I", mark, 100, b"\xff" * 18, *directory)

    body, previous = b"", 0
    for first in range(0, len(records), 16):
        position, entries, contents = 88 + len(body), b"", b""
        for owner, kind, content in records[first : first + 16]:
            inline = len(content) <= 4
            start = content[0] if inline else position + 52 + 16 * 44 + len(contents)
            place = (position + 52 + len(entries), start, len(content), 0)
            entry = struct.pack("<4I4i2H2I", *place, *owner, owner[3] >= 0, 0, kind, 0)
            entries += entry
            contents += b"" if inline else b"MDbData".ljust(16, b"\0") + entry + content
        body += header(b"MDbDir", 16, position, previous, 0) + entries.ljust(16 * 44, b"\0")
        body, previous = body + contents, position
    path.write_bytes(wrapper + header(b"CMDb") + header(b"MDbMDir", 16, previous, 0, 0) + body)
    return path


def write_xml(path, *series, end="End", scales=(LATERAL_MM, AXIAL_MM), lines=None):
    """Each series is an image and an eye. The images are written beside the XML."""

    def element(kind, pixels, name, eye, scales, context="", segmentation=""):
        Image.fromarray(pixels).convert("RGB").save(path.parent / name)
        return (
            f"<Image><Laterality>{eye}</Laterality><ImageType><Type>{kind}</Type></ImageType>"
            f"<OphthalmicAcquisitionContext><Width>{pixels.shape[1]}</Width>"
            f"<Height>{len(pixels)}</Height><ScaleX>{scales[0]:.4f}</ScaleX>"
            f"<ScaleY>{scales[1]:.4f}</ScaleY>{context}</OphthalmicAcquisitionContext>"
            f"<ImageData><Extension>TIF</Extension><ExamURL>file:///C:\\XMLDATA\\{name}</ExamURL>"
            f"</ImageData><Segmentation>{segmentation}</Segmentation></Image>\r\n"
        )

    body = ""
    for number, (image, eye) in enumerate(series):
        body += "<Series><Modality>OCT</Modality><ExaminedStructure>Retina</ExaminedStructure>"
        body += element("LOCALIZER", FUNDUS, f"A{number}0F37C5.tif", eye, [FUNDUS_MM] * 2)
        for n, (x0, y0, x1, y1) in enumerate(lines or raster_lines(*image.shape[:0:-1])):
            points = "".join(
                f"<{tag}><Coord><X>{x:.3f}</X><Y>{y:.3f}</Y></Coord></{tag}>"
                for tag, x, y in (("Start", x0, y0), (end, x1, y1))
            )
            boundaries = "".join(
                f"<SegLine><Name>{name}</Name><Manual>false</Manual><Array>"
                f"{' '.join(f'{min(row, 3e38):g}' for row in rows)}</Array></SegLine>"
                for name, rows in zip(("ILM", "BM"), stored_rows(image, n), strict=True)
            )
            name = f"B{number}{0xFFFFFF - 4099 * n:X}.tif"
            body += element("OCT", bscans_of(image)[n], name, eye, scales, points, boundaries)
        body += "</Series>"
    date = "<Date><Year>{}</Year><Month>1</Month><Day>1</Day></Date>".format
    text = (
        '<?xml version="1.0" encoding="UTF-8"?><HEDX><BODY><Patient><LastName>Müller</LastName>'
        f"<FirstNames>Eva</FirstNames><PatientID>7</PatientID><Birthdate>{date(1950)}</Birthdate>"
        f"<Study><StudyDate>{date(2020)}</StudyDate>{body}</Study></Patient></BODY></HEDX>"
    )
    path.write_bytes(text.encode("latin1"))
    return path

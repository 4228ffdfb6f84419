"""Write Topcon's files chunk by chunk, as OCT-Converter, RETIMAT and private_eye describe them."""

import struct

import imagecodecs
import numpy as np

from tests.io.sample import BSCAN_MM, FUNDUS, LATERAL_MM, SPACING_UM, bscans_of, device_rows

BOX = (4, 2, 28, 22)


def jpeg_2000(pixels):
    stream = imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True)
    return struct.pack("<I", len(stream)) + stream


def write_topcon(path, image, mode=2, eye=0, fixation=2, last_first=True, **replaced):
    """A `.fda` or `.fds` file. Keywords in capitals replace chunks, or with None drop them."""
    height, width, depth = image.shape
    colours = np.stack([FUNDUS // 4, FUNDUS, FUNDUS + 50], axis=2)
    sizes = (width * LATERAL_MM, depth * BSCAN_MM, SPACING_UM[0], 0, 0)
    patient = (b"7", b"Eva", "Müller".encode("latin1"), b"", 2, 1950, 1, 1)
    chunks = {
        "PATIENT_INFO_02": struct.pack("<32s32s32s8sB3H504x", *patient),
        "CAPTURE_INFO_02": struct.pack("<2BI100s6H", eye, 2, 0, b"", 2020, 1, 1, 9, 0, 0),
        "PARAM_SCAN_04": struct.pack("<4B2I5d2B", 3, 26, 10, fixation, 1780, 27, *sizes, 1, 1),
        "REGIST_INFO": struct.pack("<B2I4I32s4I", 0, 0, 0, *BOX, b"8.0", 0, 0, 0, 0),
    }
    if path.suffix == ".fds":
        voxels = (bscans_of(image).astype("<u2") * 257).tobytes()
        header = struct.pack("<B4IBI", mode, width, height, 16, depth, 0, len(voxels))
        chunks["IMG_SCAN_03"] = header + voxels
        header = struct.pack("<4IBI", *FUNDUS.shape[::-1], 24, 1, 0, colours.nbytes)
        chunks["IMG_OBS"] = header + colours.tobytes()
    else:
        header = struct.pack("<B6I", mode, 829, 3071, width, height, depth, 0xA02)
        chunks["IMG_JPEG"] = header + b"".join(map(jpeg_2000, bscans_of(image)))
        header = struct.pack("<5I", *FUNDUS.shape[::-1], 24, 1, 0xA02)
        chunks["IMG_FUNDUS"] = header + jpeg_2000(colours)
    chunks["IMG_MOT_COMP_03"] = struct.pack("<B4IBI", 0, 2, 2, 16, 1, 0, 8) + bytes(8)
    listed = [(name, chunk) for name, chunk in (chunks | replaced).items() if chunk is not None]
    for name, rows in zip(
        (b"RETINA_1", b"RETINA_4"), device_rows(image.shape).values(), strict=True
    ):
        heights = np.nan_to_num(height - 1 - rows.T, nan=-1).astype("<i2")[
            :: -1 if last_first else 1
        ]
        header = struct.pack("<20sH3I", name, 0, width, depth, heights.nbytes)
        listed.append(("CONTOUR_INFO", header + heights.tobytes() + bytes(32)))
    body = b"".join(
        struct.pack(f"<B{len(name) + 1}sI", len(name) + 1, f"@{name}".encode(), len(chunk)) + chunk
        for name, chunk in listed
    )
    path.write_bytes(b"FOCTFDA" + struct.pack("<2I", 2, 1000) + body + b"\0")
    return path

"""Pictures and arrays as text, so that a page needs no other file."""

from base64 import b64encode
from io import BytesIO

import numpy as np
from PIL import Image


def embed_picture(picture: Image.Image, kind: str, **options: int) -> str:
    """A data URI of `kind` ``"png"`` or ``"jpeg"``. `options` go to Pillow's encoder."""
    buffer = BytesIO()
    picture.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{b64encode(buffer.getbuffer()).decode()}"


def embed_array(values: np.ndarray, dtype: str) -> str:
    """Base64 of the values in row-major order, for ``unpack`` in the page's script."""
    return b64encode(values.astype(dtype).tobytes()).decode()


def embed_runs(labels: np.ndarray) -> str:
    """Runs of equal uint8 labels in row-major order, each as 256 × its length plus its label."""
    values = labels.ravel()
    is_start = np.empty(values.size, dtype=bool)
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    is_start[:: 2**24 - 1] = True  # A length has 24 bits.
    starts = np.flatnonzero(is_start)
    return embed_array(np.diff(starts, append=values.size) << 8 | values[starts], "<u4")

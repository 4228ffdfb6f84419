"""The shift and shear with which Spectralis undoes the eye's motion in one B-scan."""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from monai_ext.io.readers.fields import field


class Registration(NamedTuple):
    """The shown (x, y) is stored at ``(stretch * x + left, slope * x + y + top)``.

    Coordinates are in pixels from the top left corner.
    """

    stretch: float = 1
    left: float = 0
    slope: float = 0
    top: float = 0

    @classmethod
    def parse(cls, record: bytes, shape: tuple[int, int]) -> Registration:
        """Read a record, which counts from the middle. An absent or absurd one moves nothing."""
        stretch, shift_x, shear, shift_y = (field(record, at, "f", 0) for at in (4, 12, 28, 36))
        if not (0.5 < stretch < 2 and abs(shear) < 1 and math.hypot(shift_x, shift_y) < sum(shape)):
            return cls()
        middle, slope = shape[1] / 2, math.tan(shear)
        return cls(stretch, middle * (1 - stretch) + shift_x, slope, shift_y - slope * middle)

    def move_pixels(self, pixels: np.ndarray, *, labels: bool = False) -> np.ndarray:
        """Register uint8 ``(H, W)``. What comes from outside is 0."""
        if self == Registration():
            return pixels
        moved = Image.fromarray(np.ascontiguousarray(pixels)).transform(
            pixels.shape[::-1],
            Image.Transform.AFFINE,
            (self.stretch, 0, self.left, self.slope, 1, self.top),
            Image.Resampling.NEAREST if labels else Image.Resampling.BILINEAR,
        )
        return np.asarray(moved)

    def move_rows(self, rows: np.ndarray, *, outside: float | None = math.nan) -> np.ndarray:
        """Register a boundary ``(W,)``. With `outside` as ``None``, its ends are continued."""
        columns = np.arange(len(rows)) + 0.5
        stored = np.interp(self.stretch * columns + self.left, columns, rows, outside, outside)
        return stored - (self.slope * columns + self.top)

"""The curve by which Spectralis shows linear reflectivity."""

import numpy as np

# HEYEX's logarithm at its default contrast, as eyepy fitted it to exported pictures.
KNEE = 2.44e-4
LOG_BLACK = -8.3
LOG_RANGE = 8.285
# `.vol` files mark what was not scanned with the largest float32, and E2E files with nearly 2.
INVALID_FROM = 1.99


def to_picture(reflectivity: np.ndarray) -> np.ndarray:
    """Turn reflectivity from 0 to 1 into uint8 grey levels. What is invalid becomes black."""
    valid = np.where((reflectivity > 0) & (reflectivity < INVALID_FROM), reflectivity, 0)
    levels = (np.log(valid + np.float32(KNEE)) - LOG_BLACK) * (255 / LOG_RANGE)
    return np.rint(levels).clip(0, 255).astype(np.uint8)

"""Speckle-like noise for augmentation."""

import math
from functools import lru_cache

import numpy as np

NOISE_STOCK = 2**20


def grain(rng: np.random.RandomState, shape: tuple[int, ...], level: float) -> np.ndarray:
    """Zero-mean noise with standard deviation `level`, correlated along the rows like speckle."""
    padded = (shape[0] + 1, *shape[1:])
    stock = _noise_stock(NOISE_STOCK + 2 ** math.prod(padded).bit_length())
    noise = stock[rng.randint(NOISE_STOCK) :][: math.prod(padded)].reshape(padded)
    return (noise[1:] + noise[:-1]) * np.float32(level / 2**0.5)


@lru_cache(maxsize=8)
def _noise_stock(size: int) -> np.ndarray:
    """Cutting noise from a stock takes a tenth of the time of drawing it."""
    return np.random.default_rng(0).standard_normal(size, dtype=np.float32)

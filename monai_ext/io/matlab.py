"""Moved to `readers.matlab`."""

from monai_ext.io.readers.matlab import _find_images as find_images

__all__ = ["find_images"]

"""Moved to `readers.cirrus`."""

from monai_ext.io.readers.cirrus import is_cirrus_companion

__all__ = ["is_cirrus_companion"]

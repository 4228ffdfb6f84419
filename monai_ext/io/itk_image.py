"""Moved to `readers.itk_image`."""

from monai_ext.io.readers.itk_image import detached_data_file

__all__ = ["detached_data_file"]

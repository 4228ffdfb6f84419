"""Read images."""

from monai_ext.io.images import read_images

read = read_images

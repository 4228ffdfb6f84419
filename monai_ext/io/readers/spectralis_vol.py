"""Read .vol."""

from monai_ext.io.spectralis import read_vol

read = read_vol

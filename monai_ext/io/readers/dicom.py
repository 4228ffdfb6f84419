"""Read DICOM."""

from monai_ext.io.dicom import read_dicom

read = read_dicom

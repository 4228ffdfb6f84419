"""A MONAI Label app: segment scans in 3D Slicer, correct them and train on the corrections."""

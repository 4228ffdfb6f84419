"""The shipped MONAI bundles, installed as ``monai_ext.bundles``."""

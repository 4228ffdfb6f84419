"""The one pipeline from a scan to its segmentation."""

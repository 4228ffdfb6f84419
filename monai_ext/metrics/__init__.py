"""Agreement between a segmentation and a reference."""

"""MONAI transforms for B-scans and their boundaries."""

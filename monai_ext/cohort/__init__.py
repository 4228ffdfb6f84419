"""Segmenting many scans into result folders and one table."""

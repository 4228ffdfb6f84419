"""Readers for OCT formats and writers for results."""

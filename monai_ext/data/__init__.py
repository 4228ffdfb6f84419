"""Data lists, training samples and simulated eyes."""

"""Adapting a bundle to a lab's own scans, and reporting whether that helped."""

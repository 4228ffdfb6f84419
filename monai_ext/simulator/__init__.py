"""Simulated eyes with exact labels."""

"""Ignite engines and handlers for training and evaluation."""

"""One training step for each method: from a batch to named loss terms."""

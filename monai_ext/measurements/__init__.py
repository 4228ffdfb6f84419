"""Clinical measurements of one segmented scan."""

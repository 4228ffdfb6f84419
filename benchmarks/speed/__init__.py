"""Every figure of docs/speed.md, beside its baseline."""

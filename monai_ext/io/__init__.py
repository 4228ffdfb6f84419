"""Readers for OCT formats and writers for results."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from monai_ext.io.oct_reader import OCTReader

__all__ = ["OCTReader"]


def __getattr__(name: str) -> Any:
    """Load MONAI only when `OCTReader` is asked for."""
    if name in __all__:
        return getattr(import_module("monai_ext.io.oct_reader"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Retinal OCT layer and lesion segmentation for MONAI bundles."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from monai_ext.api import (
        compare,
        demo,
        load_result,
        remeasure,
        segment,
        segment_array,
        to_eyepy,
    )

__all__ = ["compare", "demo", "load_result", "remeasure", "segment", "segment_array", "to_eyepy"]
__version__ = "0.2.0"

# These libraries report usage to their makers unless told otherwise before they are imported.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> Any:
    """Load `monai_ext.api`, and with it PyTorch, only when one of its functions is asked for."""
    if name in __all__:
        return getattr(import_module("monai_ext.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""What it takes to run MONAI Label 0.8.5 beside NumPy 2 and pydicom 3."""

import sys
from importlib.util import find_spec
from types import ModuleType

from monai_ext.errors import InputError

# Its own requirements would force NumPy 1, so the `label` extra lists those that the server needs.
INSTALL = "pip install '.[label]' && pip install --no-deps monailabel==0.8.5"


def missing_library(name: str | None) -> InputError:
    """The error for a library of the server's that is not installed."""
    return InputError(f"MONAI Label needs {name}; in retinaseg's source folder run: {INSTALL}")


def make_monailabel_importable() -> None:
    """Stand in for pydicom-seg, which breaks on pydicom 3 and only serves DICOMweb studies."""
    if find_spec("monailabel") is None:
        raise missing_library("monailabel")
    sys.modules.setdefault("pydicom_seg", ModuleType("pydicom_seg"))

"""An experiment's definition: which configurations are trained, and what is reported of them."""

from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

from monai.bundle.config_parser import ConfigParser
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from monai_ext.data.datalist import read_json_record
from monai_ext.errors import InputError

SHIPPED = Path(__file__).with_name("protocols")
# An overlay's file name, or its content.
Overlay = str | dict[str, Any]


class Protocol(BaseModel):
    """Every method is trained under every condition, on each fold and with each seed.

    Attributes:
        base: Applied to the bundle's ``train.json`` before a condition's and a method's overlays.
        methods: The first is the one that the others are compared with.
        tests: For each test set, the overlays that make it the ``test_cases``.
        figures: For each column of the table, a test set and a figure of its evaluation.
    """

    model_config = ConfigDict(extra="forbid")

    description: str
    bundle: str
    base: list[Overlay] = []
    conditions: dict[str, list[Overlay]] = Field({"": []}, min_length=1)
    methods: dict[str, list[Overlay]] = Field(min_length=1)
    folds: list[NonNegativeInt] = Field([0], min_length=1)
    seeds: list[NonNegativeInt] = Field([0], min_length=1)
    tests: dict[str, list[Overlay]]
    figures: dict[str, tuple[str, str]] = Field(min_length=1)
    plots: list[Literal["curves", "style", "agreement"]] = []


def find_protocol(name_or_file: str | Path) -> Path:
    """The definition of a shipped experiment given by name, or of any given by path."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.json"))}
    if not (path := shipped.get(str(name_or_file), Path(name_or_file))).is_file():
        raise InputError(
            f"{name_or_file}: not an experiment; give a JSON file or one of {', '.join(shipped)}"
        )
    return path


def read_protocol(path: Path) -> Protocol:
    """Read and check a definition."""
    protocol = read_json_record(path, Protocol)
    if unknown := {test for test, _ in protocol.figures.values()} - protocol.tests.keys():
        raise InputError(f"{path}: a figure is taken from {min(unknown)}, which is not in 'tests'")
    return protocol


def merge_overlays(overlays: Iterable[Overlay], folders: Iterable[Path]) -> dict[str, Any]:
    """Apply overlays in order, looking for each file in `folders`."""
    parser, folders = ConfigParser({}), list(folders)
    for overlay in overlays:
        if isinstance(overlay, str):
            found = [path for folder in folders if (path := folder / overlay).is_file()]
            if not found:
                raise InputError(f"{overlay}: no such overlay in {' or '.join(map(str, folders))}")
            overlay = ConfigParser.load_config_file(found[0])
        for key, value in deepcopy(overlay).items():
            try:
                parser[key] = value
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise InputError(f"unknown setting {key}; check the spelling") from error
    return parser.get()

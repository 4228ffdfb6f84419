"""What a config needs to know about the ``python -m monai.bundle run`` that is executing it.

MONAI tells a config neither its own folder nor its overrides, so both are read off the call stack.
"""

import atexit
import gc
import hashlib
import json
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from monai.bundle.config_parser import ConfigParser
from monai.bundle.workflows import ConfigWorkflow

from monai_ext.errors import InputError, show_input_errors_in_one_line
from monai_ext.inference.bundles import find_bundle

Caller = TypeVar("Caller")

BASE_CONFIGS = ("train.json", "evaluate.json", "inference.json")
# The settings that inference must share with the training that made its weights.
MODEL_KEYS = (
    "boundaries",
    "lesions",
    "working_spacing_um",
    "network_def",
    "preprocessing",
    "inferer",
    "postprocessing",
)
# Groups whose keys are the user's to choose.
FREE_GROUPS = ("_meta_", "lesions", "streams")
JSON_WORDS = ("true", "false", "null")


def _callers(kind: type[Caller]) -> Iterator[Caller]:
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    return (owner for owner in owners if isinstance(owner, kind))


def bundle_root(shipped_name: str) -> str:
    """The bundle whose config is running, so that a copy uses its own weights."""
    workflow = next(_callers(ConfigWorkflow), None)
    root = workflow.config_root_path.resolve().parent if workflow else find_bundle(shipped_name)
    return str(root)


def running_config() -> dict[str, Any]:
    """The running config as plain data, with its overlays and overrides merged."""
    return json.loads(json.dumps(next(_callers(ConfigParser)).get(), default=str))


def settings_hash() -> str:
    """A digest of the running config's settings that, beside the weights, decide a segmentation."""
    config = running_config()
    settings = json.dumps([config.get(key) for key in (*MODEL_KEYS, "amp")], sort_keys=True)
    return hashlib.sha256(settings.encode()).hexdigest()


def start_run(root: str) -> None:
    """Have errors shown in one line, and check the running config's settings."""
    show_input_errors_in_one_line()
    atexit.register(gc.freeze)  # Saves a last search of every object.
    _read_json_words(next(_callers(ConfigParser)))
    check_settings(running_config(), root)


def check_settings(config: Mapping[str, Any], root: str | Path) -> None:
    """Refuse a setting that nothing in the config, or its bundle's, reads: a misspelling."""
    bases = [path for name in BASE_CONFIGS if (path := Path(root, "configs", name)).is_file()]
    known = {key for path in bases for key in _settings(ConfigParser.load_config_file(path))}
    known |= {"_meta_", "finalize", *re.findall(r"[@%]([\w#]+)", json.dumps(config))}
    if unknown := [key for key in _settings(config) if key not in known]:
        raise InputError(f"unknown setting {', '.join(unknown)}; check the spelling")


def _read_json_words(parser: ConfigParser) -> None:
    """MONAI's command line knows only Python's spelling, and the text ``false`` counts as true."""
    items = parser.ref_resolver.items.items()
    texts = {key: text for key, item in items if isinstance(text := item.get_config(), str)}
    if words := {key: json.loads(text) for key, text in texts.items() if text in JSON_WORDS}:
        parser.update(words)
        parser.parse()


def _settings(config: Mapping[str, Any]) -> Iterator[str]:
    """Top-level keys and those of plain groups. Components check their own arguments."""
    for key, value in config.items():
        yield key
        if isinstance(value, dict) and "_target_" not in value and key not in FREE_GROUPS:
            yield from (f"{key}#{inner}" for inner in value)

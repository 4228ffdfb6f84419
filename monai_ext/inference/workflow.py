"""What a config needs to know about itself: its folder, and its settings with all overrides.

MONAI passes neither to components. A config therefore holds ``$workflow.RunningConfig(globals())``,
which finds the one parser, and the one workflow, that own the scope of that expression.
"""

import atexit
import gc
import hashlib
import json
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from monai.bundle.config_item import ConfigExpression
from monai.bundle.config_parser import ConfigParser
from monai.bundle.reference_resolver import ReferenceResolver
from monai.bundle.workflows import ConfigWorkflow

from monai_ext.errors import InputError, show_input_errors_in_one_line
from monai_ext.inference.bundle_files import INFERENCE, TRAIN, read_configs
from monai_ext.precision import choose_device, default_device

BASE_CONFIGS = (TRAIN, "evaluate.json", INFERENCE)
# The segmenter's arguments that belong to one use of a model, and not to the model.
PER_USE = ("device", "weights", "settings_hash")
# Groups whose keys are the user's to choose.
FREE_GROUPS = ("_meta_", "lesions", "streams")
JSON_WORDS = ("true", "false", "null")


def _instances[Instance](kind: type[Instance]) -> Iterator[Instance]:
    kinds = (kind, *kind.__subclasses__())
    return (found for found in gc.get_referrers(*kinds) if type(found) in kinds)


def as_json(value: Any) -> Any:
    """Plain data, with any object that a Python caller put into a config as its text."""
    return json.loads(json.dumps(value, default=str))


class RunningConfig:
    """The config that is being run, with its overlays and overrides merged.

    Args:
        scope: The ``globals()`` of one of its expressions.
    """

    def __init__(self, scope: Mapping[str, Any]) -> None:
        built = scope[ReferenceResolver._vars]
        self.parser = next(
            parser
            for parser in _instances(ConfigParser)
            if getattr(vars(parser).get("ref_resolver"), "resolved_content", None) is built
        )

    def bundle_root(self) -> str:
        """The bundle that holds the config, so that a copy uses its own weights."""
        for workflow in _instances(ConfigWorkflow):
            if vars(workflow).get("parser") is self.parser:
                folder = workflow.config_root_path.resolve()
                return str(folder if (folder / "models").is_dir() else folder.parent)
        raise InputError(
            "a ConfigParser does not remember where its config lies, and so which weights are "
            "meant; set parser['bundle_root'] to the bundle's folder"
        )

    def start(self, root: str) -> None:
        """Check the settings before anything is built."""
        _use_one_line_errors_on_the_command_line()
        self._read_json_words()
        check_settings(as_json(self.parser.get()), root)
        self._check_device()

    def if_built(self, key: str, otherwise: Any) -> Any:
        """The value of `key` if something else has needed it already."""
        return self.parser.ref_resolver.resolved_content.get(key, otherwise)

    def settings(
        self, keys: Iterable[str], *, without: Collection[str] = (), wired: bool = False
    ) -> dict[str, Any]:
        """Some entries and all that they refer to, with expressions replaced by their values.

        An expression stays as it is if its value is not plain data, or depends on `without`.

        Args:
            keys: Of entries whose expressions have been, or may be, evaluated.
            without: Entries that are neither followed nor returned.
            wired: Whether the expressions inside components stay too, for a config to run again.
        """
        found: dict[str, Any] = {}
        left_out = {"running_config", *without}

        def follow(key: str) -> None:
            if key not in found and key not in left_out:
                found[key] = None
                found[key] = resolve(key, self.parser[key])

        def resolve(key: str, entry: Any) -> Any:
            if isinstance(entry, dict):
                return {name: resolve(f"{key}::{name}", part) for name, part in entry.items()}
            if isinstance(entry, list):
                return [resolve(f"{key}::{index}", part) for index, part in enumerate(entry)]
            references = ReferenceResolver.find_refs_in_config(entry, key)
            stays = (wired and "::" in key) or not left_out.isdisjoint(references)
            if ConfigExpression.is_expression(entry) and not stays:
                with suppress(TypeError):
                    return json.loads(json.dumps(self.parser.get_parsed_content(key)))
            for reference in references:
                follow(reference)
            return entry

        for key in keys:
            follow(ReferenceResolver.normalize_id(key))
        return as_json(found)

    def model_settings(
        self, *, without: Collection[str] = (), wired: bool = False
    ) -> dict[str, Any]:
        """The `settings` that, beside the weights, decide a segmentation."""
        arguments = [name for name in self.parser["segmenter"] if name not in PER_USE]
        keys = [f"segmenter::{name}" for name in arguments]
        return self.settings(keys, without=("device", *without), wired=wired)

    def model_hash(self) -> str:
        """SHA-256 of `model_settings`."""
        return hashlib.sha256(json.dumps(self.model_settings()).encode()).hexdigest()

    def _check_device(self) -> None:
        request = self.parser["device"]
        if not str(request).startswith(("$", "@")):
            device = str(default_device() if request is None else choose_device(request))
            if device != request:
                self.parser["device"] = device
                self.parser.parse()

    def _read_json_words(self) -> None:
        """MONAI's command line knows only Python's spelling, and the text ``false`` is true."""
        items = self.parser.ref_resolver.items.items()
        texts = {key: text for key, item in items if isinstance(text := item.get_config(), str)}
        if words := {key: json.loads(text) for key, text in texts.items() if text in JSON_WORDS}:
            self.parser.update(words)
            self.parser.parse()


def bundle_root(_: str) -> str:
    """Tell of the upgrade: only the configs of version 0.1.0 begin by calling this."""
    _use_one_line_errors_on_the_command_line()
    raise InputError(
        "these configs are from retinaseg 0.1.0; run 'retinaseg copy BUNDLE -o NEW' on their "
        "bundle, and use the configs in NEW"
    )


start_run = bundle_root


def _use_one_line_errors_on_the_command_line() -> None:
    """Set up ``python -m monai.bundle``. A Python caller's process is left as it is."""
    program = getattr(sys.modules["__main__"], "__spec__", None)
    if program is not None and program.name == "monai.bundle.__main__":
        show_input_errors_in_one_line()
        atexit.register(gc.freeze)  # Saves a last search of every object.


def check_settings(config: Mapping[str, Any], root: str | Path) -> None:
    """Refuse a setting that nothing in the config, or its bundle's, reads: a misspelling."""
    bases = read_configs(Path(root), BASE_CONFIGS).values()
    known = {key for base in bases for key in _setting_names(base)}
    references = re.findall(r"[@%]([\w#]+)", json.dumps(config).replace("::", "#"))
    known |= {"_meta_", "finalize", *references}
    if unknown := [key for key in _setting_names(config) if key not in known]:
        raise InputError(f"unknown setting {', '.join(unknown)}; check the spelling")


def _setting_names(config: Mapping[str, Any]) -> Iterator[str]:
    """Top-level keys and those of plain groups. Components check their own arguments."""
    for key, value in config.items():
        yield key
        if isinstance(value, dict) and "_target_" not in value and key not in FREE_GROUPS:
            yield from (f"{key}#{inner}" for inner in value)

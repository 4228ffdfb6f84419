"""Bringing the configs of version 0.1.0 up to date.

Each is merged three ways, with that version's shipped config as the base: what the user changed
stays, and the rest becomes today's. What defines the model, and the schedule, stay in any case.
"""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any

Config = dict[str, Any]

MODEL_KEYS = ("boundaries", "lesions", "working_spacing_um", "network_def")
# The 3D network of that version was another, and its results and checkpoints depend on these.
FLUID_KEYS = ("inferer", "patch_size", "objective", "loss_weights", "optimizer")
RENAMED = {
    "monai_ext.engines.sd_objective.": "monai_ext.objectives.sd_retinanet.",
    "monai_ext.engines.fluid_objectives.": "monai_ext.objectives.fluid.",
    "monai_ext.engines.pixel_objective.": "monai_ext.objectives.pixel.",
    "monai_ext.data.public.simulated_cases": "monai_ext.data.phantom.simulated_cases",
    "preprocessing#spacing_um": "working_spacing_um",
    "postprocessing#confine_lesions": "confine_lesions",
}
# These single transforms are lists now, and the argument that a user could change is a setting.
LIFTED = {
    "preprocessing": ("ToWorkingGridd", "spacing_um", "working_spacing_um"),
    "postprocessing": ("ToSourceGridd", "confine_lesions", "confine_lesions"),
}
# Later settings, at the values that give a model of 0.1.0 the results it had, and a run the
# classes that its checkpoint holds.
AS_RELEASED = {
    "settle_outer_retina": False,
    "trim_padding": False,
    "teacher_bundle": None,
    "settle_fluid": False,
}
ABSENT: Any = object()


def is_outdated(config: Config) -> bool:
    """Whether a ``train.json`` or ``inference.json`` is from version 0.1.0."""
    return "$workflow.start_run(@bundle_root)" in config.get("initialize", ())


def shipped_origin(config: Config) -> str:
    """The shipped bundle from which such a config descends."""
    return "sd_retinanet" if "boundaries" in config else "fluid_3d"


def migrate(config: Config, *, name: str, today: Config | None) -> Config:
    """Today's form of a config.

    Args:
        name: Its shipped bundle and its file name, as in ``"fluid_3d/train.json"``.
        today: What is shipped under that name now, if anything.
    """
    own = _reworded(config)
    if today is None or name not in _released():
        return own
    is_fluid = name.startswith("fluid_3d/")
    if is_fluid and not is_outdated(config) and any("network_def" in key for key in own):
        return own  # An overlay for that network.
    merged = _merge(_reworded(_released()[name]), own, today)
    merged |= {key: value for key, value in AS_RELEASED.items() if key in merged}
    kept = [*defining_settings(own), *(key for key in FLUID_KEYS if is_fluid and key in own)]
    return merged | {key: own[key] for key in kept if key in merged}


def defining_settings(config: Config) -> list[str]:
    """The keys of the model, and of single numbers such as the schedule's."""
    return [k for k, v in config.items() if k in MODEL_KEYS or type(v) in (int, float)]


@cache
def _released() -> dict[str, Config]:
    return json.loads(Path(__file__).with_name("configs_0.1.0.json").read_bytes())


def _reworded(config: Config) -> Config:
    names = "|".join(map(re.escape, RENAMED))
    config = json.loads(re.sub(names, lambda found: RENAMED[found[0]], json.dumps(config)))
    for part, (transform, argument, setting) in LIFTED.items():
        if isinstance(entry := config.get(part), dict) and transform in entry.get("_target_", ""):
            value = config.pop(part).get(argument, f"@{setting}")
            config |= {} if value == f"@{setting}" else {setting: value}
    return config


def _merge(base: Any, own: Any, today: Any) -> Any:
    if own == base:
        return today
    versions = (base, own, today)
    if all(isinstance(version, dict) for version in versions):
        if len({version.get("_target_") for version in versions}) > 1:
            return own
        parts = {key: _merge(*(v.get(key, ABSENT) for v in versions)) for key in today | own}
        return {key: part for key, part in parts.items() if part is not ABSENT}
    if all(isinstance(version, list) for version in versions) and _holds_steps(base):
        if len(base) == len(own) == len(today):
            return [_merge(*steps) for steps in zip(*versions, strict=True)]
        if all(step in own for step in base):
            return [*today, *(step for step in own if step not in base)]
    return own


def _holds_steps(entries: list[Any]) -> bool:
    """Whether a list is of components and expressions, and not a value such as a size."""
    return all(isinstance(entry, dict) or str(entry).startswith(("$", "@")) for entry in entries)

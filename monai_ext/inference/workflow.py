"""What a config needs to know about the ``python -m monai.bundle run`` that is executing it.

MONAI tells a config neither its own folder nor its overrides, so both are read off the call stack.
"""

import inspect
import json
import re
from pathlib import Path
from typing import Any

from monai.bundle.config_parser import ConfigParser
from monai.bundle.workflows import ConfigWorkflow

from monai_ext.errors import InputError, show_input_errors_in_one_line
from monai_ext.inference.bundles import find_bundle

BASE_CONFIGS = ("train.json", "evaluate.json", "inference.json")


def _running_workflow() -> ConfigWorkflow | None:
    owners = (frame.frame.f_locals.get("self") for frame in inspect.stack(context=0))
    return next((owner for owner in owners if isinstance(owner, ConfigWorkflow)), None)


def bundle_root(shipped_name: str) -> str:
    """The bundle whose config is running, so that a copy uses its own weights."""
    workflow = _running_workflow()
    root = workflow.config_root_path.resolve().parent if workflow else find_bundle(shipped_name)
    return str(root)


def running_config() -> dict[str, Any]:
    """The running config as plain data, with its overlays and overrides merged."""
    workflow = _running_workflow()
    if workflow is None:
        raise InputError("run this config with `python -m monai.bundle run` or a ConfigWorkflow")
    return json.loads(json.dumps(workflow.parser.get(), default=str))


def start_run(root: str) -> None:
    """Have errors shown in one line, and refuse a setting that nothing reads: a misspelling."""
    show_input_errors_in_one_line()
    config = running_config()
    bases = [path for name in BASE_CONFIGS if (path := Path(root, "configs", name)).is_file()]
    known = {key for path in bases for key in ConfigParser.load_config_file(path)}
    referenced = set(re.findall(r"[@%](\w+)", json.dumps(config)))
    if unknown := sorted(set(config) - known - referenced - {"_meta_", "finalize"}):
        raise InputError(f"unknown setting {', '.join(unknown)}; check the spelling")

"""Loading and copying bundles, those of earlier versions included."""

import os
import shutil
from pathlib import Path
from typing import Any

from monai.bundle.config_parser import ConfigParser
from monai.bundle.utils import merge_kv
from monai.bundle.workflows import ConfigWorkflow

from monai_ext.errors import InputError, raising_input_errors
from monai_ext.inference.bundle_files import (
    INFERENCE,
    TRAIN,
    find_bundle,
    is_from_earlier_version,
    read_configs,
    write_configs,
)
from monai_ext.inference.segmenter import Segmenter
from monai_ext.io.atomic import new_folder
from monai_ext.precision import DEVICE_VARIABLE, choose_device

__all__ = [
    "build",
    "copy_bundle",
    "find_bundle",
    "load_bundle",
    "load_segmenter",
    "load_trained",
    "load_workflow",
]

RUN_MARKS = ("run.json", "checkpoint.pt")
MODEL_PARTS = ("configs/**/*", "models/model.pt", "scripts/**/*", "docs/**/*", "LICENSE")


def copy_bundle(bundle: str | Path, output_dir: str | Path) -> Path:
    """Copy a bundle to a new folder, where its configs are today's and can be edited and run.

    Of a training run only the model is copied, since the rest holds scans and their names.
    """
    source = find_bundle(bundle)
    is_run = any((source / name).is_file() for name in RUN_MARKS)
    files = [path for part in (MODEL_PARTS if is_run else ["**/*"]) for path in source.glob(part)]
    with new_folder(folder := Path(output_dir)) as partial:
        # Not copytree, which buries the cause of a failure and copies read-only modes.
        for file in filter(Path.is_file, files):
            (copy := partial / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        if is_from_earlier_version(source):
            write_configs(partial, read_configs(source))
    return folder


def load_bundle(name_or_dir: str | Path, *configs: str, **overrides: Any) -> ConfigParser:
    """Merge a bundle's `configs`, by default ``inference.json``, and override keys such as a#b.

    The ``device`` is the one given here, or else that of ``RETINASEG_DEVICE``, or the config's.
    """
    if device := overrides.pop("device", None) or os.environ.get(DEVICE_VARIABLE):
        overrides["device"] = str(choose_device(device))
    root, names = find_bundle(name_or_dir), configs or [INFERENCE]
    contents, parser = read_configs(root, names), ConfigParser()
    for name in names:
        if name not in contents:
            raise InputError(f"{root}: this bundle has no configs/{name}")
        for key, value in contents[name].items():
            merge_kv(parser, key, value)
    parser.update({"bundle_root": str(root), **overrides})
    return parser


def load_workflow(name_or_dir: str | Path, *configs: str, **overrides: Any) -> ConfigWorkflow:
    """The training workflow of `load_bundle`'s config, not yet initialised."""
    config = load_bundle(root := find_bundle(name_or_dir), *configs, **overrides).get()
    workflow = ConfigWorkflow(str(root / "configs" / TRAIN))
    workflow.parser.set(config | {"_meta_": workflow.parser["_meta_"]})
    return workflow


def load_trained(name_or_dir: str | Path, **overrides: Any) -> ConfigParser:
    """A bundle's ``train.json`` with the weights that it holds."""
    root = find_bundle(name_or_dir)
    return load_bundle(root, TRAIN, **{"weights": root / "models" / "model.pt"} | overrides)


def build(parser: ConfigParser, key: str) -> Any:
    """Instantiate part of a config."""
    with raising_input_errors():
        return parser.get_parsed_content(key)


def load_segmenter(name_or_dir: str | Path, **overrides: Any) -> Segmenter:
    """A bundle's inference pipeline with its weights."""
    return build(load_bundle(name_or_dir, **overrides), "segmenter")

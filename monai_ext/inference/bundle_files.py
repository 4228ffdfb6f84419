"""Where bundles lie, and what their config files hold."""

import json
import logging
from collections.abc import Collection, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from monai.bundle.config_parser import ConfigParser

from monai_ext.errors import InputError
from monai_ext.inference.migration import Config, is_outdated, migrate, shipped_origin
from monai_ext.io.atomic import write_at_once
from monai_ext.schemes import LabelScheme

INFERENCE, TRAIN, METADATA = "inference.json", "train.json", "metadata.json"

logger = logging.getLogger(__name__)


def find_bundle(name_or_dir: str | Path) -> Path:
    """The folder of a shipped bundle given by name, or of any bundle given by path."""
    shipped = _shipped()
    local = Path(name_or_dir)
    is_local = (local / "configs" / INFERENCE).is_file()
    folder = shipped.get(str(name_or_dir), local)
    if is_local and isinstance(name_or_dir, Path):  # A Path forgets its leading "./".
        folder = local
    elif is_local and not folder.samefile(local):
        logger.warning("Using the shipped %s; for the folder here, give ./%s", local, local)
    if not (folder / "configs" / INFERENCE).is_file():
        raise InputError(
            f"{name_or_dir}: not a bundle; give {', '.join(shipped)} "
            "or a folder that holds configs/inference.json"
        )
    return folder.resolve()


def read_configs(root: Path, names: Collection[str] | None = None) -> dict[str, Config]:
    """Those of `names` that a bundle has, or all its JSON configs, in today's form."""
    paths = {path.name: path for path in sorted(root.glob("configs/*.json"))}
    configs = {name: _read(path) for name, path in paths.items() if names is None or name in names}
    if not is_from_earlier_version(root):
        return configs
    origin = shipped_origin(_read(paths[INFERENCE]))
    today = read_configs(_shipped()[origin], configs)
    for name, config in configs.items():
        configs[name] = migrate(config, name=f"{origin}/{name}", today=today.get(name))
    if METADATA in configs:
        scheme = ConfigParser(read_configs(root, [INFERENCE])[INFERENCE]).get_parsed_content(
            "scheme"
        )
        configs[METADATA]["network_data_format"] = data_format(today[METADATA], scheme)
    return configs


def is_from_earlier_version(root: Path) -> bool:
    """Whether a bundle's configs need migrating."""
    path = root / "configs" / INFERENCE
    return path.is_file() and is_outdated(_read(path))


def write_configs(root: Path, configs: Mapping[str, Config]) -> None:
    """Store configs as ASCII, since MONAI reads them in the system's encoding."""
    for name, config in configs.items():
        write_at_once(root / "configs" / name, json.dumps(config, indent=2) + "\n")


def data_format(metadata: Config, scheme: LabelScheme) -> dict[str, Any]:
    """The ``network_data_format`` of some metadata, for a model of another label scheme."""

    def with_channels(spec: Config, names: Collection[str]) -> Config:
        channels = {str(index): name for index, name in enumerate(names)}
        return spec | {"num_channels": len(names), "channel_def": channels}

    formats, names = metadata["network_data_format"], scheme.channel_names
    outputs = formats["outputs"] | {"pred": with_channels(formats["outputs"]["pred"], names)}
    final = dict(formats.get("post_processed_outputs", {}))
    for key in final.keys() & {"pred_rows", "pred_spread"}:
        final[key] = with_channels(final[key], scheme.boundaries)
    if "pred" in final:
        final["pred"] = final["pred"] | {"value_range": [0, len(names) - 1]}
    return formats | {"outputs": outputs, "post_processed_outputs": final}


def _shipped() -> dict[str, Path]:
    root = Path(str(files("monai_ext.bundles")))
    return {path.parent.name: path.parent for path in sorted(root.glob("*/configs"))}


def _read(path: Path) -> Config:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as JSON ({error})") from error

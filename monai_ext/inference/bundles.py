"""Finding and loading bundles."""

import shutil
from importlib.resources import files
from pathlib import Path
from typing import Any

from monai.bundle.config_parser import ConfigParser

from monai_ext.errors import InputError, raising_input_errors
from monai_ext.inference.segmenter import Segmenter
from monai_ext.io.atomic import new_folder


def find_bundle(name_or_dir: str | Path) -> Path:
    """The folder of a shipped bundle given by name, or of any bundle given by path."""
    root = Path(str(files("monai_ext.bundles")))
    shipped = {path.parent.name: path.parent for path in sorted(root.glob("*/configs"))}
    folder = shipped.get(str(name_or_dir), Path(name_or_dir))
    if not (folder / "configs" / "inference.json").is_file():
        raise InputError(
            f"{name_or_dir}: not a bundle; give {', '.join(shipped)} "
            "or a folder that holds configs/inference.json"
        )
    return folder.resolve()


def copy_bundle(bundle: str | Path, output_dir: str | Path) -> Path:
    """Copy a bundle to a new folder, where its configs can be edited and run."""
    source = find_bundle(bundle)
    with new_folder(folder := Path(output_dir)) as partial:
        # Not copytree, which buries the cause of a failure and copies read-only modes.
        for file in [path for path in source.rglob("*") if path.is_file()]:
            (copy := partial / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    return folder


def load_bundle(
    name_or_dir: str | Path, config: str = "inference.json", **overrides: Any
) -> ConfigParser:
    """Read one of a bundle's configs, with top-level or ``a#b`` keys overridden."""
    root = find_bundle(name_or_dir)
    parser = ConfigParser()
    parser.read_config(root / "configs" / config)
    parser.update({"bundle_root": str(root), **overrides})
    return parser


def load_trained(name_or_dir: str | Path, **overrides: Any) -> ConfigParser:
    """A bundle's ``train.json`` with the weights and the whole label scheme that it holds."""
    own = {
        "scheme#lesions": "@lesions",
        "weights": find_bundle(name_or_dir) / "models" / "model.pt",
    }
    return load_bundle(name_or_dir, "train.json", **own | overrides)


def build(parser: ConfigParser, key: str) -> Any:
    """Instantiate part of a config."""
    with raising_input_errors():
        return parser.get_parsed_content(key)


def load_segmenter(name_or_dir: str | Path, **overrides: Any) -> Segmenter:
    """A bundle's inference pipeline with its weights."""
    return build(load_bundle(name_or_dir, **overrides), "segmenter")

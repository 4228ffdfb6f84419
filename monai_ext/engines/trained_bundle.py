"""Making a run's folder a bundle."""

import shutil
from pathlib import Path

from monai.bundle.config_parser import ConfigParser

from monai_ext.inference.bundle_files import (
    INFERENCE,
    METADATA,
    TRAIN,
    data_format,
    read_configs,
    write_configs,
)
from monai_ext.inference.workflow import RunningConfig, as_json
from monai_ext.io.atomic import replacing
from monai_ext.schemes import LabelScheme

# These stay references, so that whoever runs or fine-tunes the bundle can still set them.
OPEN_SETTINGS = ("amp", "bundle_root", "scheme", "boundaries", "lesions")


def write_bundle(folder: Path, *, source: Path, config: RunningConfig, scheme: LabelScheme) -> None:
    """Copy the configs of the bundle `source`, made to describe the model that `config` trains."""
    model = config.model_settings(without=OPEN_SETTINGS, wired=True)
    model |= as_json({"lesions": dict(scheme.lesions), "imports": config.parser["imports"]})
    if scheme.boundaries:
        model["boundaries"] = list(scheme.boundaries)
    configs = read_configs(source)
    for name in (INFERENCE, TRAIN):
        parser = ConfigParser(configs[name])
        for key, value in model.items():
            parser.set(value, key)
    classes = ", ".join(scheme.channel_names)
    configs[METADATA] |= {
        "data_source": "Own training",
        "label_classes": classes,
        "pred_classes": classes,
        "network_data_format": data_format(configs[METADATA], scheme),
    }
    write_configs(folder, configs)
    for name in ("configs/logging.conf", "LICENSE"):
        if (source / name).is_file():
            with replacing(folder / name) as partial:
                shutil.copyfile(source / name, partial)

import pytest
from monai.bundle import create_workflow

from tests.bundles.tiny_runs import CONFIGS, TINY_NETWORK, eyes


@pytest.fixture
def start(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def start(name, *overlays, configs=CONFIGS, network=TINY_NETWORK, **overrides):
        settings = {
            "output_dir": str(tmp_path / name),
            "tracking_uri": store,
            "labelled": eyes(6, 0),
            "unlabelled": eyes(2, 50, labelled=False),
            "train_cases": "$@labelled + @unlabelled",
            "val_cases": eyes(2, 90),
            "affine#size": [96, 48],
            "streams": {"layers": 3, "unlabelled": 1},
            "epochs": 3,
            "steps_per_epoch": 2,
            "val_interval": 1,
            "device": "cpu",
        }
        files = [str(configs / file) for file in ("train.json", *overlays)]
        return create_workflow(config_file=files, **settings | network | overrides)

    return start

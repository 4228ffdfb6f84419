"""What the tests of training share."""

import pytest
from mlflow import MlflowClient

from monai_ext.errors import InputError, find_input_error
from monai_ext.inference.bundles import find_bundle

CONFIGS = find_bundle("sd_retinanet") / "configs"
TINY_NETWORK = {
    "network_def#backbone#channels": [16, 16, 24],
    "network_def#backbone#depths": [0, 1, 1],
    "working_spacing_um": [15, 125],
}


def eyes(count, first_seed, **options):
    shape = {"shape": [128, 48, 4], "spacing_um": [15, 125, 400]}
    target = "monai_ext.data.phantom.simulated_cases"
    return {"_target_": target, "count": count, "first_seed": first_seed, **shape, **options}


def tracked(store, folder, experiment="sd_retinanet"):
    client = MlflowClient(store)
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    (run,) = [run for run in runs if run.data.tags["output_dir"] == str(folder)]
    return client, run


def failure(action):
    with pytest.raises((InputError, RuntimeError)) as caught:
        action()
    return str(find_input_error(caught.value))


def interrupt(*_):
    raise KeyboardInterrupt

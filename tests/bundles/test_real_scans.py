"""The shipped weights on the real test scans of docs/results.md, which they never learned from."""

import pytest

from monai_ext.inference.bundles import build, load_bundle

# For each test set, the figures' highest and lowest values.
PROTOCOLS = {
    "amd_test.json": (
        {"bm_error_um": 8, "jumps": 0.03, "centre_lost": 0.05, "false_lesions": 0.03},
        {"dice/fluid": 0.745, "dice/IRF": 0.74, "dice/SRF": 0.85, "elevation_dice": 0.71},
    ),
    "duke.json": ({"mad_um": 6.9, "predicted_voxels/drusen": 500}, {"dice/fluid": 0.77}),
    "cirrus_test.json": ({}, {"dice_where_present/fluid": 0.835}),
    "nr206_test.json": ({"mad_rows/ELM": 0.7}, {}),
}


@pytest.mark.parametrize("overlay", PROTOCOLS)
def test_the_shipped_weights_keep_their_figures(real_data, tmp_path, overlay):
    configs = dict.fromkeys(["train.json", "duke.json", overlay, "evaluate.json"])
    config = load_bundle("sd_retinanet", *configs, dataset_dir=str(real_data), output_dir=tmp_path)
    evaluator = build(config, "validate#evaluator")
    evaluator.run()
    figures, (highest, lowest) = evaluator.state.metrics, PROTOCOLS[overlay]
    assert {name: figures[name] for name in highest if figures[name] > highest[name]} == {}
    assert {name: figures[name] for name in lowest if figures[name] < lowest[name]} == {}
    assert figures["boundary_crossings"] == figures["misplaced_lesion_voxels"] == 0

"""Both bundles under ``torchrun`` with two CPU ranks. Each rank runs this file as a script."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from mlflow import MlflowClient
from monai.bundle import create_workflow

from monai_ext.inference.bundles import find_bundle

SMALL = {
    "sd_retinanet": {"affine#size": [64, 32], "streams": {"layers": 2, "unlabelled": 1}},
    "fluid_3d": {"patch_size": [32, 32, 3], "labelled_patches": 2, "unlabelled_patches": 1},
}


def eyes(count, first_seed):
    return {
        "_target_": "monai_ext.data.phantom.simulated_cases",
        "count": count,
        "first_seed": first_seed,
        "shape": [64, 48, 4],
        "spacing_um": [30, 125, 400],
    }


def train_on_this_rank(folder):
    for index, (bundle, sizes) in enumerate(SMALL.items()):
        configs = find_bundle(bundle) / "configs"
        overlays = ["multi_gpu_train.json"] if index == 0 else []  # The group is joined once.
        workflow = create_workflow(
            config_file=[str(configs / name) for name in ("train.json", *overlays)],
            output_dir=str(folder / bundle),
            tracking_uri=f"sqlite:///{folder / 'mlflow.db'}",
            train_cases=eyes(3, 0),
            val_cases=eyes(1, 9),
            working_spacing_um=[30, 125],
            epochs=3,
            steps_per_epoch=2,
            **sizes,
        )
        workflow.run()
        trainer = workflow.parser.get_parsed_content("train#trainer")
        state = {
            "parameters": [parameter.data for parameter in trainer.objective.parameters()],
            "loss_weights": trainer.weighting(1.0),
            "last_images": trainer.state.batch["image"],
        }
        torch.save(state, folder / f"{bundle}-{os.environ['RANK']}.pt")
    torch.distributed.destroy_process_group()


def test_two_ranks_see_other_batches_but_keep_one_model_and_one_run(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    rendezvous = ["--standalone", "--local-addr", "127.0.0.1"]
    on_cpu = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [*launcher, *rendezvous, __file__, tmp_path],
        check=True,
        cwd=tmp_path,
        env=on_cpu,
        timeout=900,
    )
    client = MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")
    for bundle in SMALL:
        first, second = (torch.load(tmp_path / f"{bundle}-{rank}.pt") for rank in (0, 1))
        assert not first.pop("last_images").equal(second.pop("last_images"))
        torch.testing.assert_close(first, second, atol=0, rtol=0)
        (run,) = client.search_runs([client.get_experiment_by_name(bundle).experiment_id])
        assert run.info.status == "FINISHED"
        assert (tmp_path / bundle / "models" / "model.pt").is_file()


if __name__ == "__main__":
    train_on_this_rank(Path(sys.argv[1]))

"""The check of training under ``torchrun``, which runs this module as each rank."""

import json
import subprocess
import sys
from pathlib import Path

import torch
from torch import distributed

from monai_ext.gpu_check.finding import Difference, Finding

RESULT = "ranks.json"


def check_ranks(backend: str, size: int, device: str, scratch: Path, *, limit_s: float) -> Finding:
    """Train a few steps on `size` ranks, which must use `backend` and end with equal weights."""
    (folder := scratch / backend).mkdir()
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={size}"]
    command = [*launcher, "--standalone", "--local-addr=127.0.0.1", "-m", __name__, device, folder]
    with (
        (log := folder / "log").open("wb") as output,
        subprocess.Popen([*map(str, command)], stdout=output, stderr=output) as process,
    ):
        try:
            process.wait(limit_s)
        except subprocess.TimeoutExpired:
            process.terminate()  # It ends its ranks.
    if process.returncode:
        print(log.read_text(encoding="utf-8", errors="replace"), file=sys.stderr)
        return Finding(error=f"torchrun failed, or took over {limit_s:g} s; its output is above")
    used, spread = json.loads((folder / RESULT).read_bytes())
    if used != backend:
        return Finding(error=f"the ranks used {used}")
    return Finding([Difference("weights between ranks", spread, 0)])


def _train(device: str, folder: Path) -> None:
    from monai_ext.data.phantom import simulated_cases
    from monai_ext.gpu_check.setups import EYES, all_weights, training_config
    from monai_ext.inference.bundles import build

    config = training_config(
        "sd_retinanet",
        "multi_gpu_train.json",
        device=torch.device(device),
        scratch=folder,
        output_dir=folder / "run",
        val_cases=simulated_cases(1, first_seed=103, **EYES),
        epochs=2,
        steps_per_epoch=2,
    )
    build(config, "process_group")
    trainer = build(config, "train#trainer")
    trainer.run()
    own = all_weights(trainer.objective)
    distributed.broadcast(first := own.clone(), src=0)
    distributed.all_reduce(spread := (own - first).abs().max()[None])
    if distributed.get_rank() == 0:
        result = json.dumps([distributed.get_backend(), spread.item()])
        (folder / RESULT).write_text(result, encoding="utf-8")
    distributed.destroy_process_group()


if __name__ == "__main__":
    _train(sys.argv[1], Path(sys.argv[2]))

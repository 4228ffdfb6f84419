"""Where the losses for unlabelled B-scans pull, on crops of Duke's graded test B-scans.

    python benchmarks/unlabelled_gradients.py RUN DATA

RUN is a bundle with Duke's eight boundaries. Its network stays as it is, and the paper's style
encoder and decoder are first fitted to its predictions on Duke's training eyes.
"""

import sys
from collections import defaultdict
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from monai_ext.engines.muon import Muon
from monai_ext.inference.bundles import build, load_bundle, load_segmenter
from monai_ext.networks.sd_retinanet import Anatomy
from monai_ext.objectives.batch_labels import Batch
from monai_ext.objectives.sd_retinanet import SDObjective

FITTING_STEPS, TEST_BATCHES, LEARNING_RATE = 300, 16, 0.008
DISPLACEMENT_ROWS, SMALLEST_ERROR_ROWS = 3, 1.5
# For each form, whether its style is learned, and its stride.
FORMS = {"learned": (True, (2, 4)), "measured": (False, (1, 2))}


def gradients(objective: SDObjective, batch: Batch, anatomy: Anatomy) -> tuple[Tensor, ...]:
    """Of the reconstruction loss, on a given anatomy's rows and lesions."""
    rows, lesions = (part.clone().requires_grad_() for part in (anatomy.rows, anatomy.lesions))
    given = anatomy._replace(rows=rows, lesions=lesions)
    with patch.object(objective.network, "anatomy", return_value=given):
        return torch.autograd.grad(objective(batch)["reconstruction"], (rows, lesions))


def observe(objective: SDObjective, batch: Batch) -> dict[str, Tensor]:
    """The values over which each figure is a mean."""
    own = objective.network.anatomy(batch["image"])
    errors, fluid = own.rows - batch["rows"], batch["lesions"][:, :2].amax(dim=1) > 0.5
    true = own._replace(rows=batch["rows"].where(errors.isfinite(), own.rows))
    shifts = DISPLACEMENT_ROWS * torch.randn_like(own.rows[..., :1]).sign()
    shifts[:, int(torch.randint(2, ())) :: 2] = 0
    displaced = errors.isfinite() & (shifts != 0)
    back = gradients(objective, batch, true._replace(rows=true.rows + shifts))[0] * shifts.sign()
    mending = gradients(objective, batch, own)[0] * errors
    growth = -gradients(objective, batch, true._replace(lesions=0 * own.lesions))[1][:, 0]
    depth = torch.arange(fluid.shape[1])[:, None]
    top, bottom = (edge[:, :1] for edge in objective.network.engine.regions(true.rows))
    return {
        "displaced boundary pulled back": back[displaced] > 0,
        "that pull, as a share of a label's": back[displaced] * own.rows.numel(),
        "own error pulled back": mending[errors.abs() > SMALLEST_ERROR_ROWS] > 0,
        "erased fluid grows": growth[fluid] > 0,
        "dry retina turns fluid": growth[~fluid & (depth > top) & (depth < bottom)] > 0,
    }


def fit_style(objective: SDObjective, batches: Any) -> None:
    """Train the paper's style encoder and decoder alone."""
    weights = [*objective.style_encoder.parameters(), *objective.decoder.parameters()]
    optimizer = Muon(weights, lr=LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, FITTING_STEPS)
    for step in range(FITTING_STEPS):
        terms = objective(batches[step])
        optimizer.zero_grad()
        (terms["reconstruction"] + 0.01 * terms["style_kl"]).backward()
        optimizer.step()
        schedule.step()
    objective.eval()


def main(run: str, data: str, cache: str) -> None:
    """Print each figure for both forms of the style."""
    torch.manual_seed(0)
    segmenter = load_segmenter(run)
    network, scheme = segmenter.network.cpu().eval().requires_grad_(False), segmenter.scheme

    def batches(cases: str) -> Any:
        config = load_bundle("sd_retinanet", "train.json", "duke.json", "short.json")
        config.update({"dataset_dir": data, "cache_dir": cache, "train_cases": cases})
        config.update({"boundaries": list(scheme.boundaries), "lesions": dict(scheme.lesions)})
        config.update({"streams": {"layers": 4}, "deformations": []})
        return build(config, "train#dataset")

    training, test = batches("@duke"), batches("@test_cases")
    for name, (learned, stride) in FORMS.items():
        objective = SDObjective(
            network=network,  # type: ignore[arg-type]
            scheme=scheme,
            cases=training.data,
            scales={"reconstruction": 1},
            reconstruction_stride=stride,
            learned_style=learned,
        )
        if learned:
            fit_style(objective, training)
        observed, styles = defaultdict(list), []
        for batch in (test[index] for index in range(TEST_BATCHES)):
            styles.append(objective.style(batch["image"]).detach())
            for figure, values in observe(objective, batch).items():
                observed[figure].append(values.float())
        variances = torch.linalg.eigvalsh(torch.cat(styles).T.cov())
        observed["variance in the first component"] = [variances[-1:] / variances.sum()]
        for figure, parts in observed.items():
            print(f"{name:10}{figure:40}{torch.cat(parts).mean():8.1%}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(sys.argv[1], sys.argv[2], folder)

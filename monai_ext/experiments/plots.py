"""An experiment's pictures. None shows a scan."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter
from monai.networks.utils import eval_mode
from sklearn.decomposition import PCA

from monai_ext.engines.run_folder import CHECKPOINT
from monai_ext.engines.size_agreement import SIZES
from monai_ext.experiments.protocol import Protocol
from monai_ext.experiments.runs import Trial
from monai_ext.experiments.tables import OVERALL, row_name
from monai_ext.inference.bundles import build
from monai_ext.inference.segmenter import read_weights
from monai_ext.metrics.metric import labels_of
from monai_ext.transforms.working_grid import working_bscans

STYLE_BSCANS_PER_SCAN = 12


def write_plots(
    folder: Path, protocol: Protocol, runs: Sequence[Trial], scores: pd.DataFrame
) -> list[Path]:
    """Plot the scores of all runs, and what `protocol.plots` names for the first fold and seed."""
    first = [run for run in runs if (run.fold, run.seed) == (runs[0].fold, runs[0].seed)]
    with rc_context({"text.parse_math": False}):
        figures = {"scores": _scores(protocol, scores)}
        figures |= {name: PLOTS[name](first) for name in protocol.plots}
        for name, figure in figures.items():
            figure.savefig(folder / f"{name}.png")
    return [folder / f"{name}.png" for name in figures]


def _panels(rows: int, columns: int) -> tuple[Figure, np.ndarray]:
    figure = Figure((4.5 * columns, 3.6 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def _scores(protocol: Protocol, scores: pd.DataFrame) -> Figure:
    """A dot for each run."""
    figure, (panels,) = _panels(1, len(protocol.figures))
    for panel, name in zip(panels, protocol.figures, strict=True):
        own = scores[(scores["scan"] == OVERALL) & (scores["figure"] == name)]
        panel.plot(
            own["value"], list(map(row_name, own["condition"], own["method"], strict=True)), "o"
        )
        panel.set(xlabel=name, yinverted=True)
    return figure


def _curves(runs: Sequence[Trial]) -> Figure:
    """Each loss term and its weight over the epochs."""
    figure, panels = _panels(len(runs), 2)
    for run, pair in zip(runs, panels, strict=True):
        curves = run.curves()
        for panel, kind in zip(pair, ("loss", "weight"), strict=True):
            panel.set_prop_cycle(color=colormaps["tab20"](range(20)))
            for term in sorted(labels_of(kind, [curves])):
                panel.plot(*zip(*sorted(curves[f"{kind}/{term}"].items()), strict=True), label=term)
            panel.set(title=run.name, xlabel="epoch", ylabel=kind, yscale="log")
            # The default labels are TeX, which is off so that users' names stay text.
            panel.yaxis.set_major_formatter("{x:g}")
            panel.yaxis.set_minor_formatter(LogFormatter())
            panel.legend(fontsize="x-small", loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _style(runs: Sequence[Trial]) -> Figure:
    """The first two principal components of the style factors, by test set."""
    figure, (panels,) = _panels(1, len(runs))
    for run, panel in zip(runs, panels, strict=True):
        styles = {test: _style_factors(run, test) for test in run.tests}
        components = PCA(2).fit(np.vstack(list(styles.values())))
        for test, factors in styles.items():
            panel.plot(*components.transform(factors).T, ".", label=test)
        shares = components.explained_variance_ratio_
        panel.set(title=run.name, xlabel=f"PC 1, {shares[0]:.0%}", ylabel=f"PC 2, {shares[1]:.0%}")
        panel.legend()
    return figure


def _style_factors(run: Trial, test: str) -> np.ndarray:
    parser = run.parser(test)
    objective, preprocessing = build(parser, "objective").cpu(), build(parser, "preprocessing")
    objective.load_state_dict(read_weights(run.folder / CHECKPOINT)["objective"])
    factors = []
    with eval_mode(objective):
        for case in build(parser, "test_cases"):
            image = working_bscans(preprocessing({"image": case.load()[0]})["image"][None])[0]
            chosen = image[:: max(len(image) // STYLE_BSCANS_PER_SCAN, 1)]
            factors += [objective.style(bscan[None, None]) for bscan in chosen]
    return torch.cat(factors).numpy()


def _agreement(runs: Sequence[Trial]) -> Figure:
    """Predicted against graded lesion volume and area, and their Bland–Altman plots."""
    figure, panels = _panels(len(runs), 2 * len(SIZES))
    for run, row in zip(runs, panels, strict=True):
        overall, cases = (run.scores(next(iter(run.tests)))[key] for key in ("overall", "cases"))
        for size, (scatter, differences) in zip(SIZES, row.reshape(-1, 2), strict=True):
            for name in labels_of(f"reference_{size}", cases):
                keys = [f"{side}_{size}/{name}" for side in ("reference", "predicted")]
                graded, predicted = pd.DataFrame(cases)[keys].dropna().to_numpy().T
                label = f"{name}, r = {overall.get(f'{size}_pearson/{name}', np.nan):.3f}"
                (dots,) = scatter.plot(graded, predicted, "o", label=label)
                differences.plot((graded + predicted) / 2, predicted - graded, "o")
                for line, dashes in (("bias", "-"), ("lower_limit", ":"), ("upper_limit", ":")):
                    level = overall.get(f"{size}_{line}/{name}", np.nan)
                    differences.axhline(level, color=dots.get_color(), linestyle=dashes)
                scatter.legend()
            scatter.axline((0, 0), slope=1, color="grey")
            scatter.set(title=run.name, xlabel=f"graded {size}", ylabel=f"predicted {size}")
            differences.set(xlabel=f"mean {size}", ylabel="predicted − graded")
    return figure


PLOTS: dict[str, Callable[[Sequence[Trial]], Figure]] = {
    "curves": _curves,
    "style": _style,
    "agreement": _agreement,
}

"""An experiment's scores, as a Markdown page and as a spreadsheet."""

import html
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from monai_ext.cohort.table import as_text
from monai_ext.experiments.mixed_model import compare_methods
from monai_ext.experiments.protocol import Protocol
from monai_ext.experiments.runs import Trial

OVERALL = "overall"
COLUMNS = ("condition", "method", "fold", "seed", "figure", "scan", "value")


def gather_scores(protocol: Protocol, runs: Sequence[Trial]) -> pd.DataFrame:
    """A row for each run, figure and scan. Scans are numbered; `OVERALL` is their pooled figure."""
    rows = []
    for run in runs:
        for figure, (test, key) in protocol.figures.items():
            scores = run.scores(test)
            scans = {f"{test} {run.fold}-{n}": case for n, case in enumerate(scores["cases"])}
            rows += [
                (run.condition, run.method, run.fold, run.seed, figure, scan, values[key])
                for scan, values in {OVERALL: scores["overall"], **scans}.items()
                if key in values
            ]
    return pd.DataFrame(rows, columns=COLUMNS)


def write_tables(
    folder: Path, protocol: Protocol, scores: pd.DataFrame, pictures: Sequence[Path]
) -> Path:
    """Write ``scores.csv`` and ``results.md``, and return the latter."""
    cells = scores.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    cells.to_csv(folder / "scores.csv", index=False)
    lines = [f"# {_escaped(folder.name)}", "", _escaped(protocol.description), ""]
    lines += ["Mean ± standard deviation over folds and seeds, where there are several.", ""]
    lines += _table(["Method", *protocol.figures], _means(protocol, scores))
    if differences := list(_differences(protocol, scores)):
        reference = _escaped(next(iter(protocol.methods)))
        lines += ["", f"Differences per scan from {reference}, by a linear mixed model.", ""]
        lines += _table(["Method", "Figure", "Difference", "95% interval", "p"], differences)
    lines += [f"\n![{picture.stem}]({picture.name})" for picture in pictures]
    (page := folder / "results.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return page


def row_name(condition: str, method: str) -> str:
    """What tables and plots call a method under a condition."""
    return ", ".join(filter(None, (condition, method)))


def _means(protocol: Protocol, scores: pd.DataFrame) -> Iterator[list[str]]:
    overall = scores[scores["scan"] == OVERALL]
    for (condition, method), own in overall.groupby(["condition", "method"], sort=False):
        values = (own.loc[own["figure"] == figure, "value"] for figure in protocol.figures)
        yield [row_name(condition, method), *map(_mean_and_spread, values)]


def _mean_and_spread(values: pd.Series) -> str:
    if values.empty:
        return "–"
    digits = 3 if abs(values.mean()) < 1 else 2
    spread = f" ± {values.std():.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{spread}"


def _differences(protocol: Protocol, scores: pd.DataFrame) -> Iterator[list[str]]:
    by_scan = scores[scores["scan"] != OVERALL]
    for (condition, figure), own in by_scan.groupby(["condition", "figure"], sort=False):
        for method, found in compare_methods(own, next(iter(protocol.methods))).items():
            interval = f"{found.lower:.3f} to {found.upper:.3f}"
            estimate = f"{found.estimate:+.3f}"
            yield [row_name(condition, method), figure, estimate, interval, f"{found.p:.2g}"]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    first, *others = (f"| {' | '.join(map(_escaped, row))} |" for row in (header, *rows))
    return [first, "|---" * len(header) + "|", *others]


def _escaped(text: str) -> str:
    return html.escape(text, quote=False).replace("|", "\\|").replace("[", "\\[")

"""Comparing methods with a linear mixed model."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from statsmodels.regression.mixed_linear_model import MixedLM

FEWEST_SCANS = 3


class Difference(NamedTuple):
    """A method's mean difference from the reference, with its 95% interval and Wald test."""

    estimate: float
    lower: float
    upper: float
    p: float


def compare_methods(scores: pd.DataFrame, reference: str) -> dict[str, Difference]:
    """Fit a fixed effect for each method and a random intercept for each scan.

    With several seeds each run has a random intercept too. Otherwise many scans would make the luck
    of one seed look significant.

    Args:
        scores: A ``value`` for each ``method``, ``seed`` and ``scan``.
    """
    others = [method for method in scores["method"].unique() if method != reference]
    scale = scores["value"].std()
    present = reference in set(scores["method"])
    if not (others and present and scale > 0 and scores["scan"].nunique() >= FEWEST_SCANS):
        return {}
    # Numbered, so that no name is ever parsed as part of a formula.
    data = pd.DataFrame(
        {
            "value": scores["value"] / scale,
            "method": pd.Categorical(scores["method"], [reference, *others]).codes,
            "scan": scores.groupby("scan").ngroup(),
            "run": scores.groupby(["method", "seed"]).ngroup(),
        }
    )
    effects = ["scan", "run"] if scores["seed"].nunique() > 1 else ["scan"]
    model = MixedLM.from_formula(
        "value ~ C(method)",
        data,
        groups=np.zeros(len(data)),
        vc_formula={effect: f"0 + C({effect})" for effect in effects},
    )
    with warnings.catch_warnings(action="ignore"):  # A variance of zero is a result, not a fault.
        fit = model.fit(method="powell")
        figures = pd.concat([fit.params * scale, fit.conf_int() * scale, fit.pvalues], axis=1)
    return {
        method: Difference(*figures.iloc[index]) for index, method in enumerate(others, start=1)
    }

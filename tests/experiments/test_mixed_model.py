from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from monai_ext.experiments.mixed_model import compare_methods


def scores(gain, seeds, run_luck=0.0):
    rng = np.random.default_rng(0)
    difficulty, luck = rng.normal(0, 3, 20), rng.normal(0, run_luck, (2, seeds))
    rows = [
        ("ab"[m], seed, scan, difficulty[scan] + gain * m + luck[m, seed] + rng.normal(0, 0.2))
        for m, seed, scan in product(range(2), range(seeds), range(20))
    ]
    return pd.DataFrame(rows, columns=["method", "seed", "scan", "value"])


def test_with_one_seed_it_is_the_paired_comparison():
    table = scores(gain=0.5, seeds=1)
    first, second = (table.loc[table["method"] == name, "value"].to_numpy() for name in "ab")
    found = compare_methods(table, "a")["b"]
    assert found.estimate == pytest.approx((second - first).mean())
    assert found.upper - found.lower == pytest.approx(3.92 * stats.sem(second - first), rel=0.02)
    assert found.p < 1e-6


def test_the_luck_of_a_seed_widens_the_interval():
    steady, lucky = (compare_methods(scores(0, 3, luck), "a")["b"] for luck in (0, 1))
    assert lucky.upper - lucky.lower > 5 * (steady.upper - steady.lower)


def test_too_few_scans_or_a_missing_reference_give_no_verdict():
    table = scores(gain=1, seeds=1)
    assert compare_methods(table[table["scan"] < 2], "a") == {}
    assert compare_methods(table, "c") == {}

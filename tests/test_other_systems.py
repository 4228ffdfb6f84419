"""What Windows and macOS do differently, imitated."""

import errno
import io
import pickle
import sys
from pathlib import Path

import pytest
import torch

from monai_ext.cli import main
from monai_ext.cohort import runner
from monai_ext.errors import FileInUseError
from monai_ext.inference.bundles import build, find_bundle, load_bundle
from monai_ext.io import atomic
from tests.bundles.tiny_runs import eyes
from tests.cohort.conftest import Cohort


@pytest.fixture
def refusals(monkeypatch):
    """By a file's name, how often Windows will yet refuse to replace or rename it."""
    replace, left = Path.replace, {}

    def replace_unless_open(source, target):
        if name := next((path.name for path in (source, target) if left.get(path.name)), None):
            left[name] -= 1
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    monkeypatch.setattr(atomic, "RETRY_PAUSES_S", (0, 0))
    return left


def test_a_virus_scanner_is_waited_for_and_an_open_file_is_named(refusals, tmp_path):
    refusals["a.csv"] = 2
    atomic.write_at_once(tmp_path / "a.csv", "old\r\n")
    refusals["a.csv"] = 3
    with pytest.raises(FileInUseError, match=r"a\.csv: it is open in another program"):
        atomic.write_at_once(tmp_path / "a.csv", "new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old\r\n"]


def test_a_table_open_in_excel_costs_a_run_no_scan(refusals, tmp_path, monkeypatch):
    cohort = Cohort(tmp_path, "abc")
    cohort.run(cohort.scans / "a.nii.gz")
    monkeypatch.setattr(runner, "TABLES_EVERY_S", 0)
    refusals["measurements.csv"] = 1000
    with pytest.raises(FileInUseError, match=r"measurements\.csv"):
        cohort.run()
    refusals.clear()
    assert cohort.run() == []
    assert [*cohort.table()] == ["a", "b", "c"]
    assert not [*cohort.out.glob("*yours*")]


def test_a_console_without_a_names_letters_does_not_fail_a_command(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    assert main(["copy", "fluid_3d", "-o", str(tmp_path / "眼")]) == 0


@pytest.mark.parametrize("bundle", ["sd_retinanet", "fluid_3d"])
def test_configs_read_alike_in_any_encoding(bundle):
    assert all(path.read_bytes().isascii() for path in find_bundle(bundle).glob("configs/*"))


@pytest.mark.parametrize("bundle", ["sd_retinanet", "fluid_3d"])
def test_a_spawned_worker_gets_a_small_pickle_and_builds_the_same_batch(bundle, tmp_path):
    settings = {"train_cases": eyes(2, 0), "cache_dir": tmp_path, "working_spacing_um": [15, 125]}
    config = load_bundle(bundle, "train.json", **settings, **{"affine#size": [64, 32]})
    dataset = build(config, "train#dataset")
    expected, sent = dataset[3], pickle.dumps(dataset)
    assert len(sent) < 200_000
    torch.testing.assert_close(pickle.loads(sent)[3], expected, atol=0, rtol=0, equal_nan=True)

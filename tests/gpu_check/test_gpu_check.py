import math
import multiprocessing.dummy
from types import SimpleNamespace

import pytest
import torch

from monai_ext.errors import InputError
from monai_ext.gpu_check import losses, runner
from monai_ext.gpu_check.finding import Difference, Finding
from monai_ext.gpu_check.setups import CPU, DrawingOnCpu, training_config


def test_a_difference_passes_only_within_its_limit():
    verdicts = [Finding([Difference("rows", value, 1)]).passed for value in (1, 1.1, math.nan)]
    assert verdicts == [True, False, False]


def test_a_failure_or_a_crash_hides_no_other_check(monkeypatch, capsys):
    class Process(multiprocessing.dummy.Process):
        """Stands in for one that would take seconds to start."""

        def start(self):
            with pytest.raises(SystemExit):
                self._target(*self._args)

        def kill(self): ...

        join = kill

    def fail(*_):
        raise RuntimeError("wrapped") from ValueError("the cause\nand more")

    def finish(*_):
        raise SystemExit

    def good(*_):
        return Finding([Difference("rows", 0, 1)], 0.2, 0.01)

    checks = {"first": fail, "second": finish, "third": good, "fourth": finish}
    context = SimpleNamespace(Pipe=multiprocessing.Pipe, Process=Process)
    monkeypatch.setattr(runner.multiprocessing, "get_context", lambda _: context)
    monkeypatch.setattr(runner, "_set_up_process", lambda: None)
    monkeypatch.setattr(runner, "_checks", lambda _: checks)
    monkeypatch.setattr(runner, "_groups", lambda _: {})
    with pytest.raises(InputError, match="cpu failed 3 of the checks"):
        runner.check_gpu("cpu")
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()[2:5]]
    assert rows == [
        "first FAIL ValueError: the cause",
        "second FAIL its process crashed",
        "third pass 200 10 rows 0 (1)",
    ]


def test_draws_do_not_depend_on_the_type_or_layout_that_a_device_prefers():
    like, draws = torch.zeros(2, 3, 4, 5), []
    for tensor in (like, like.to(torch.bfloat16, memory_format=torch.channels_last)):
        torch.manual_seed(0)
        with DrawingOnCpu():
            draws.append(torch.randn_like(tensor).bfloat16())
    assert torch.equal(*draws)


def test_every_objective_names_configs_that_are_shipped(tmp_path):
    for bundle, overlays, settings in losses.OBJECTIVES.values():
        config = training_config(bundle, *overlays, device=CPU, scratch=tmp_path)
        assert all(key in config for key in settings)


def test_a_wrong_gradient_is_found(tmp_path, monkeypatch):
    right = losses._expected("fluid_3d", tmp_path)
    assert losses.check_losses("fluid_3d", torch.float32, CPU, tmp_path).passed
    monkeypatch.setattr(losses, "_step", lambda *_: right._replace(gradient=right.gradient * 1.1))
    assert not losses.check_losses("fluid_3d", torch.float32, CPU, tmp_path).passed

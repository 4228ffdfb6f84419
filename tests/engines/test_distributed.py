from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
from torch import distributed

from monai_ext.engines import distributed as processes

GPU = torch.device("cuda:0")


@pytest.mark.parametrize(("ranks", "free_mb", "count"), [(1, 9999, 12), (4, 9999, 3), (1, 64, 1)])
def test_workers_fit_the_cores_and_the_shared_memory(monkeypatch, tmp_path, ranks, free_mb, count):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(ranks))
    monkeypatch.setattr(processes.os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(processes, "SHARED_MEMORY", tmp_path)
    usage = SimpleNamespace(free=free_mb * 2**20)
    monkeypatch.setattr(processes.shutil, "disk_usage", lambda _: usage)
    assert processes.default_workers(GPU) == count
    assert processes.default_workers(torch.device("cpu")) == 0


@pytest.mark.parametrize(
    ("own", "other", "has_nccl", "backend"),
    [
        ("cuda:0", "cuda:1", True, "nccl"),
        ("cuda:0", "cuda:1", False, "gloo"),
        ("cuda:0", "cuda:0", True, "gloo"),
        ("cuda:0", "cpu", True, "gloo"),
        ("cpu", "cpu", True, "gloo"),
    ],
)
def test_ranks_agree_on_a_backend_and_wait_long(monkeypatch, own, other, has_nccl, backend):
    store, joined = distributed.HashStore(), []
    store.set("gpu/1", "not there yet")
    monkeypatch.setattr(processes, "choose_device", torch.device)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(distributed, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(distributed, "init_process_group", lambda *a, **k: joined.append((*a, k)))
    for rank, device in (0, own), (1, other), (0, own):
        monkeypatch.setattr(
            distributed, "rendezvous", lambda *_, r=rank, **__: iter([(store, r, 2)])
        )
        processes.join_process_group(device)
    assert [name for name, _ in joined[1:]] == [backend] * 2
    assert joined[-1][1]["timeout"] > timedelta(days=1)

import pytest
import torch

from monai_ext import precision
from monai_ext.cli import main
from monai_ext.errors import InputError
from monai_ext.inference.bundles import load_bundle, load_workflow
from monai_ext.precision import autocast_dtype, choose_device, copy_to_cpu, default_device

FAULTS = {
    "CUDA error: no kernel image is available for execution\nFor debugging": "so old or new a GPU",
    "The NVIDIA driver on your system is too old (found 11040). Please update": "too old (found",
    "CUDA error: out of memory\nFor debugging": "out of memory",
}


@pytest.fixture
def gpus(monkeypatch):
    """Two stand-in GPUs that run."""
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**33, 2**33))
    monkeypatch.setattr(precision, "_try_out", lambda _: None)
    for name in ("CUDA_VISIBLE_DEVICES", "LOCAL_RANK", "RETINASEG_DEVICE"):
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)
    for remembered in (caches := (precision._fault, precision._best_device)):
        remembered.cache_clear()
    yield monkeypatch
    for remembered in caches:
        remembered.cache_clear()


def test_each_rank_takes_its_own_gpu_with_exact_float32(gpus):
    gpus.setenv("LOCAL_RANK", "1")
    assert default_device() == choose_device("CUDA") == torch.device("cuda:1")
    assert choose_device("cuda:0") == torch.device("cuda:0")
    assert not torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(("fault", "reason"), FAULTS.items())
def test_a_faulty_gpu_is_passed_by_in_one_line_unless_asked_for(gpus, caplog, fault, reason):
    def fail(_):
        raise RuntimeError(fault)

    gpus.setattr(precision, "_try_out", fail)
    assert default_device() == default_device() == torch.device("cpu")
    (line,) = caplog.messages
    assert reason in line and "\n" not in line
    with pytest.raises(InputError, match=r"cuda cannot be used.*--device cpu"):
        choose_device("cuda")


def test_a_gpu_that_others_have_filled_is_passed_by(gpus, caplog):
    gpus.setattr(torch.cuda, "mem_get_info", lambda _: (2**20, 2**33))
    assert default_device().type == "cpu"
    assert "memory is full" in caplog.text


def test_a_computer_without_a_gpu_hears_nothing(gpus, caplog):
    gpus.setattr(torch.cuda, "device_count", lambda: 0)
    gpus.setattr(precision.shutil, "which", lambda _: None)
    assert default_device().type == "cpu"
    assert not caplog.messages


@pytest.mark.parametrize("name", ["gpu", "0", "cuda:", "cuda:-1", "cuda:2", "$print(1)"])
def test_every_interface_refuses_a_device_that_is_not_there(gpus, name, tmp_path, capsys):
    with pytest.raises(InputError, match=r"no such device|the last GPU is cuda:1"):
        load_bundle("sd_retinanet", device=name)
    assert main(["segment", str(tmp_path), "-o", str(tmp_path / "out"), "--device", name]) == 1
    assert capsys.readouterr().err.startswith(f"error: {name}")


def test_the_bundle_runner_checks_its_device_before_it_reads_data():
    workflow = load_workflow("fluid_3d", "train.json")
    workflow.parser["device"] = "gpu"
    with pytest.raises(RuntimeError) as raised:
        workflow.initialize()
    assert "no such device" in str(raised.value.__cause__)


def test_the_variable_keeps_every_bundle_off_the_gpu(gpus):
    gpus.setenv("RETINASEG_DEVICE", "cpu")
    assert default_device().type == load_bundle("fluid_3d", device=None)["device"] == "cpu"
    assert load_bundle("fluid_3d", device="cuda")["device"] == "cuda:0"


@pytest.mark.parametrize(("capability", "dtype"), [((7, 5), "float16"), ((8, 0), "bfloat16")])
def test_older_gpus_use_float16(gpus, capability, dtype):
    gpus.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert autocast_dtype(torch.device("cuda:0")) == getattr(torch, dtype)


def test_a_copy_for_the_cpu_is_equal_and_independent():
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 2, 3), torch.nn.BatchNorm2d(2))
    copy = copy_to_cpu(network).state_dict()
    for name, tensor in network.state_dict().items():
        assert torch.equal(tensor, copy[name]) and tensor.data_ptr() != copy[name].data_ptr()

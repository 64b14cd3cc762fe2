"""Choosing among GPUs, with stand-ins that fail in CUDA's own words."""

import os
import subprocess
import sys

import pytest
import torch

from study.run import worker
from trimsgd import devices
from trimsgd.errors import InputError

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040)."
OLD_CARD = "CUDA error: no kernel image is available for execution on the device"
FULL = "CUDA error: out of memory"
HELD = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"
FINE = None


@pytest.fixture
def cards(monkeypatch):
    """Puts in one GPU for each error, and gives the list of those that a kernel is then tried on."""

    def put_in(*errors):
        error_of = {f"cuda:{index}": error for index, error in enumerate(errors)}
        tried = []

        def run_a_kernel(gpu):
            tried.append(gpu)
            if error_of[gpu]:
                raise RuntimeError(f"{error_of[gpu]}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1")

        def memory(gpu):
            if error_of[gpu] in (OLD_DRIVER, FULL, HELD):
                raise RuntimeError(error_of[gpu])
            return 8 << 30, 16 << 30

        monkeypatch.setattr(devices, "_faults", {})
        monkeypatch.setattr(devices, "_run_a_kernel", run_a_kernel)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(errors))
        monkeypatch.setattr(torch.cuda, "mem_get_info", memory)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: (9, 0))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda gpu: "H100")
        return tried

    return put_in


@pytest.mark.parametrize("error", [OLD_DRIVER, OLD_CARD])
@pytest.mark.parametrize("device", [None, "auto"])
def test_auto_takes_the_cpu_in_place_of_a_gpu_that_cannot_run_and_says_why(cards, device, error):
    cards(error)
    hardware = devices.describe(device, 2)
    assert (hardware.devices, hardware.count) == (("cpu",), 2)
    (note,) = hardware.notes
    assert note.startswith("Training on the CPU") and note.endswith(f"cuda:0: {error}")


@pytest.mark.parametrize("error", [OLD_DRIVER, OLD_CARD])
@pytest.mark.parametrize("device", ["cuda", "cuda:1", "cuda:0,cuda:1"])
def test_asking_for_such_a_gpu_shows_the_real_error(cards, device, error):
    cards(FINE, error)
    with pytest.raises(InputError) as refusal:
        devices.describe(device, 2)
    assert str(refusal.value).endswith(f"cuda:1: {error}")


def test_auto_keeps_the_gpus_that_run(cards):
    cards(OLD_CARD, FINE, FULL, FINE)
    hardware = devices.describe(None, 2)
    assert hardware.devices == ("cuda:1", "cuda:3")
    (note,) = hardware.notes
    assert "cuda:0" in note and "CPU" not in note


@pytest.mark.parametrize("error", [FULL, HELD])
def test_a_gpu_that_is_only_occupied_is_no_reason_to_take_the_cpu(cards, error):
    cards(error)
    with pytest.raises(InputError, match="cuda:0 is full, or held"):
        devices.describe(None, 2)


@pytest.mark.parametrize(("errors", "device"), [([OLD_DRIVER], "cpu"), ([OLD_CARD, FINE], "cuda:1")])
def test_a_cluster_worker_trains_where_it_has_said_it_would(cards, errors, device):
    cards(*errors)
    announced = worker.hardware(worker.first_device(None))
    assert announced.devices == (worker.first_device(None),) == (device,)
    assert errors[0] in announced.notes[0]


def test_no_gpu_is_touched_without_need(cards):
    tried = cards(OLD_CARD, FINE, FINE)
    assert not devices.describe("cpu", 2).notes
    assert (devices.first("cuda:2"), tried) == ("cuda:2", [])
    assert (devices.first(None), devices.first(None), tried) == ("cuda:1", "cuda:1", ["cuda:0", "cuda:1"])


def test_neither_the_environment_nor_a_global_switch_lets_tf32_in():
    script = """
import torch
from trimsgd import devices
parts = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
print(*(part.fp32_precision for part in parts))
devices.make_gpus_exact()
torch.backends.fp32_precision = "tf32"
print(*(part.fp32_precision for part in parts))
"""
    environment = os.environ | {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.splitlines() == ["tf32 tf32 tf32", "ieee ieee ieee"]

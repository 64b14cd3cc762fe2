"""Which devices train, and how much they take on."""

import ctypes
import platform

import torch

from trimsgd.errors import InputError
from trimsgd.hardware import Hardware


def resolve(device: str | None) -> list[str]:
    """The devices that `cpu`, `cuda`, `cuda:N` or a comma-separated list stands for; by default every GPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    wanted = (device or "auto").strip().lower()
    if wanted == "cpu" or (wanted == "auto" and not gpus):
        return ["cpu"]
    if wanted in ("auto", "cuda") and gpus:
        return gpus
    names = list(dict.fromkeys(name.strip() for name in wanted.split(",")))
    if missing := [name for name in names if name not in gpus]:
        raise InputError(
            f"There is no device {missing[0]!r} here. PyTorch finds: {', '.join(['cpu', *gpus])}."
        )
    return names


def prepare(device: str) -> None:
    """Set this process up to train on `device`, as one worker among others."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # decaying momenta turn denormal, which slows some processors manyfold
    if device != "cpu":
        torch.cuda.set_device(device)
        torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False  # for users' models
    if platform.libc_ver()[0] == "glibc":
        # Keep freed blocks. Otherwise each step's large buffers are mapped and faulted in anew.
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 256 << 20)


def describe(device: str | None, cores: int) -> Hardware:
    """Look at the devices that `device` stands for, on a machine with that many cores."""
    names = tuple(resolve(device))
    if names != ("cpu",):
        free = {name: _free_memory(name) for name in names}
        if device is None:  # leave out those that another job has filled
            names = tuple(name for name in names if free[name] >= max(free.values()) / 4)
        if full := [name for name in names if not free[name]]:
            raise InputError(f"{full[0]} is full, or held by another process. Choose another --device.")
        fast = all(torch.cuda.get_device_capability(name) >= (8, 0) for name in names)
        return Hardware(
            torch.cuda.get_device_name(names[0]), names, len(names), fast, min(map(free.__getitem__, names))
        )
    features = torch.cpu.get_capabilities()
    fast = bool(features.get("avx512_bf16")) and torch.backends.mkldnn.is_available()
    return Hardware(f"CPU, {features.get('cpu_name') or platform.machine()}", names, cores, fast)


def _free_memory(device: str) -> int:
    try:
        return torch.cuda.mem_get_info(device)[0]
    except RuntimeError:  # asking takes a context, which a full or exclusively held card refuses
        return 0

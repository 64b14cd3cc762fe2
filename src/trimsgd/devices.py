"""Which devices train, and how much they take on."""

import torch

from trimsgd.errors import InputError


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
        raise InputError(f"There is no device {missing[0]!r} here. PyTorch finds: {', '.join(['cpu', *gpus])}.")
    return names

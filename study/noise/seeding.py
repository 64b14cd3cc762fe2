"""Random streams that depend on what they are for, not on what ran before."""

import hashlib

import torch


def stream(device: torch.device | str, seed: int, *purpose: str | int) -> torch.Generator:
    digest = hashlib.sha256(repr((seed, *purpose)).encode()).digest()
    return torch.Generator(device).manual_seed(int.from_bytes(digest[:7]))

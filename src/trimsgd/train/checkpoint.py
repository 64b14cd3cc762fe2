"""A pack's state between two epochs: copying it, writing it, and reading all of it or some runs' part."""

import copy
import io
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from trimsgd.spec import Curves


class Snapshot(NamedTuple):
    """`saved` is what the route's `save` gave: a list of tensors with the runs on their first axis, or a dict
    whose entries have an item for each run."""

    epoch: int
    seconds: float
    curves: list[Curves]
    saved: Any

    def copy(self) -> "Snapshot":
        """One that further training leaves alone. Tensors that share memory still do."""
        copies: dict[int, Any] = {}
        for leaf in tree_leaves(self.saved):
            if isinstance(leaf, Tensor) and not leaf.is_leaf:  # `deepcopy` refuses a part of a graph
                copies[id(leaf)] = copy.deepcopy(leaf.detach(), copies).requires_grad_()
        return copy.deepcopy(self, copies)

    def to_bytes(self) -> bytes:
        """The checkpoint."""
        torch.save(tuple(self), file := io.BytesIO())
        return file.getvalue()


def read(checkpoint: bytes, device: torch.device) -> Snapshot:
    """What was on a GPU goes to `device`."""

    def place(storage: Any, location: str) -> Any:
        return storage if location == "cpu" else storage.to(device=device)

    loaded = torch.load(io.BytesIO(checkpoint), place, weights_only=True)  # it reads values, never code
    return Snapshot(*loaded)


def read_part(checkpoint: bytes, places: range, device: torch.device) -> Snapshot:
    """The same for the runs at these places in the pack."""
    part = slice(places.start, places.stop)
    whole = read(checkpoint, torch.device("cpu"))  # the device has had no room for the whole pack
    saved: Any
    if isinstance(whole.saved, list):
        saved = [tensor[part].to(device) for tensor in whole.saved]
    else:  # an optimizer keeps some of its state on the host, and only the file says which
        entries = read(checkpoint, device).saved
        saved = {name: None if items is None else items[part] for name, items in entries.items()}
    return Snapshot(whole.epoch, whole.seconds * len(places) / len(whole.curves), whole.curves[part], saved)

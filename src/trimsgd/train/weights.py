"""A trained model as a safetensors file, and back."""

import json
from collections import deque
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import safetensors.torch
from torch import Tensor, nn

from trimsgd import safetensors_file
from trimsgd.errors import InputError
from trimsgd.spec import Form
from trimsgd.train.python_state import load_tensors, named_tensors

Place = tuple[int, str]
"""An attribute, by its owner's place among the modules and then the parameters, and by its name."""

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


@dataclass(frozen=True)
class Weights:
    """A module's parameters and buffers by name, and the attributes that training has changed.

    Those are `encoded` as JSON, with their tensors among the rest. The `lost` ones are of other types, and
    make the module impossible to build again.
    """

    tensors: dict[str, Tensor]
    encoded: list[tuple[int, str, Any]] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, module: nn.Module, attributes: dict[Place, object]) -> Self:
        """A copy of the module's numbers, and of these attributes."""
        weights = cls({name: tensor.detach().clone() for name, tensor in named_tensors(module)})
        for (place, name), value in attributes.items():
            try:
                weights.encoded.append((place, name, _encode(value, weights.tensors)))
            except TypeError:
                weights.lost.append(name)
        return weights

    def to_bytes(self, form: Form) -> bytes:
        """The file's content, whose metadata also has the `form` that the module was built for."""
        tensors = {name: each.to_dense().cpu().contiguous().clone() for name, each in self.tensors.items()}
        described = {"form": asdict(form), "attributes": self.encoded, "lost": self.lost}
        metadata = {name: json.dumps(value) for name, value in described.items()}
        metadata["checksum"] = safetensors_file.checksum(safetensors.torch.save(tensors))
        return safetensors.torch.save(tensors, metadata)

    @classmethod
    def from_bytes(cls, content: bytes) -> tuple[Self, Form]:
        """What `to_bytes` was given."""
        metadata = safetensors_file.metadata(content)
        form, encoded, lost = (json.loads(metadata[name]) for name in ("form", "attributes", "lost"))
        return cls(safetensors.torch.load(content), encoded, lost), Form(
            **form | {"shape": tuple(form["shape"])}
        )

    def put_into(self, module: nn.Module) -> nn.Module:
        """Make a newly built module the trained one, in evaluation mode."""
        kind, names = type(module).__name__, {name for name, _ in named_tensors(module)}
        if self.lost:
            listed = ", ".join(f"`{name}`" for name in dict.fromkeys(self.lost))
            raise InputError(
                f"Training changed {listed} in {kind}, which cannot be stored, and the model gives other "
                "outputs without that. Keep such state in buffers, tensors, numbers or containers of them."
            )
        if missing := names - self.tensors.keys():
            raise InputError(f"The stored weights lack `{min(missing)}`, which a new {kind} has.")
        for name in self.tensors.keys() - names:
            if not name.startswith("."):  # a buffer that training has added
                path, _, own_name = name.rpartition(".")
                module.get_submodule(path).register_buffer(own_name, self.tensors[name])
        load_tensors(module, self.tensors)
        owners: list[Any] = [*module.modules(), *module.parameters()]
        for place, name, value in self.encoded:
            vars(owners[place])[name] = _decode(value, self.tensors)
        return module.eval()


def _encode(value: Any, tensors: dict[str, Tensor]) -> object:
    """A plain value stays as it is, and any other becomes its kind and its content."""
    if type(value) in (bool, int, float, str, type(None)):
        return value
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        name = f".attribute.{len(tensors)}"  # no parameter's name starts with a dot
        tensors[name] = value.detach().clone()
        return ["tensor", name]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return ["numpy", value.dtype.name, value.tolist()]
    if type(value) is dict:
        return ["dict", [_encode(item, tensors) for item in value.items()]]
    if type(value) is deque:
        return ["deque", _encode(list(value), tensors), value.maxlen]
    if isinstance(value, tuple) or type(value) in (list, set):
        kind = "tuple" if isinstance(value, tuple) else type(value).__name__
        return [kind, [_encode(item, tensors) for item in value]]
    raise TypeError(type(value))


def _decode(encoded: Any, tensors: dict[str, Tensor]) -> Any:
    match encoded:
        case ["tensor", name]:
            return tensors[name]
        case ["numpy", dtype, values]:
            return np.array(values, dtype)[()]
        case ["dict", items]:
            return dict(_decode(item, tensors) for item in items)
        case ["deque", items, longest]:
            return deque(_decode(items, tensors), longest)
        case [kind, items]:
            return _SEQUENCES[kind](_decode(item, tensors) for item in items)
    return encoded

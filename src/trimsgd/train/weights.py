"""A trained model as a safetensors file, and back."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

import safetensors.torch
from torch import Tensor, nn

from trimsgd import safetensors_file
from trimsgd.errors import InputError
from trimsgd.spec import Form
from trimsgd.train.python_state import load_tensors, named_tensors

_ATTRIBUTE = "attribute"


@dataclass(frozen=True)
class Weights:
    """A module's parameters and buffers by name, and the attributes that training has changed.

    An attribute goes by its name and its owner's place among the modules and then the parameters.
    """

    tensors: dict[str, Tensor]
    attributes: dict[tuple[int, str], Any] = field(default_factory=dict)

    def to_bytes(self, form: Form) -> bytes:
        """The file's content. Its metadata has the `form` and the attributes, whose tensors lie
        with the rest."""
        tensors = dict(self.tensors)

        def set_aside(tensor: object) -> dict[str, str]:
            name = f"{_ATTRIBUTE}.{len(tensors)}"
            if isinstance(tensor, Tensor):
                tensors[name] = tensor
            return {_ATTRIBUTE: name}

        attributes = json.dumps(
            [[*key, value] for key, value in self.attributes.items()], default=set_aside, skipkeys=True
        )
        copies = {
            name: tensor.detach().to_dense().cpu().contiguous().clone() for name, tensor in tensors.items()
        }
        checksum = safetensors_file.checksum(safetensors.torch.save(copies))
        metadata = {"form": json.dumps(asdict(form)), "attributes": attributes, "checksum": checksum}
        return safetensors.torch.save(copies, metadata)

    @classmethod
    def from_bytes(cls, content: bytes) -> tuple["Weights", Form]:
        """What `to_bytes` was given."""
        tensors = safetensors.torch.load(content)
        metadata = safetensors_file.metadata(content)

        def put_back(entry: dict[str, Any]) -> object:
            return tensors.pop(entry[_ATTRIBUTE], None) if list(entry) == [_ATTRIBUTE] else entry

        attributes = json.loads(metadata["attributes"], object_hook=put_back)
        form = json.loads(metadata["form"])
        weights = cls(tensors, {(place, name): value for place, name, value in attributes})
        return weights, Form(**form | {"shape": tuple(form["shape"])})

    def put_into(self, module: nn.Module) -> nn.Module:
        """Make a newly built module the trained one, in evaluation mode."""
        names = {name for name, _ in named_tensors(module)}
        if missing := names - self.tensors.keys():
            raise InputError(
                f"The stored weights lack `{min(missing)}`, which a new {type(module).__name__} has."
            )
        for name in self.tensors.keys() - names:  # a buffer that training has added
            path, _, own_name = name.rpartition(".")
            module.get_submodule(path).register_buffer(own_name, self.tensors[name])
        load_tensors(module, self.tensors)
        owners: list[Any] = [*module.modules(), *module.parameters()]
        for (place, name), value in self.attributes.items():
            vars(owners[place])[name] = value
        return module.eval()

"""A hash of what Python objects hold, the same in every process.

It names code that has no file, such as a notebook's, and shows whether a user's code has changed its state.
"""

import dis
import functools
import hashlib
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, ForwardRef

from trimsgd.plugins.references import is_users, is_users_module

_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_BOOKKEEPING = {
    *("__file__", "__cached__", "__path__", "__package__"),
    *("__dict__", "__weakref__", "__module__", "__firstlineno__", "__static_attributes__", "__slotnames__"),
    *("__builtins__", "__loader__", "__spec__", "__warningregistry__", "__doc__", "_abc_impl"),
    *("__annotations__", "__annotations_cache__", "__conditional_annotations__"),
    *("__annotate__", "__annotate_func__"),
}


def digest(value: object, opaque: Iterable[object] = ()) -> str:
    """Of the value and all that it reaches, except through `opaque` objects and installed code."""
    return Walk(opaque).digest(value)


def namespace(owner: object) -> dict[str, object]:
    """What a class or a module defines."""
    defined = {name: value for name, value in vars(owner).items() if name not in _BOOKKEEPING}
    if isinstance(owner, type) and getattr(defined.get("step"), "hooked", False):
        # PyTorch wraps an optimizer's `step`, even an inherited one, when the class is first used.
        defined["step"] = _unhooked(defined["step"])
        if any(defined["step"] is _unhooked(vars(base).get("step")) for base in owner.__mro__[1:]):
            del defined["step"]
    return defined


def _unhooked(step: Any) -> Any:
    return step.__wrapped__ if getattr(step, "hooked", False) else step


def has_no_file(definition: Any) -> bool:
    """Whether a class or function cannot be imported by name, as when a script or notebook defines it."""
    module = sys.modules.get(getattr(definition, "__module__", None) or "")
    found = getattr(module, getattr(definition, "__qualname__", ""), None)
    return found is not definition or definition.__module__ == "__main__"


def is_sent_whole(definition: Any) -> bool:
    """Whether a class or function is the user's own, which workers get as it is instead of importing it."""
    return has_no_file(definition) or is_users_module(sys.modules.get(definition.__module__))


class Walk:
    """Digests of several values, which looks at what they share only once."""

    def __init__(self, opaque: Iterable[object]) -> None:
        # Objects are kept, so that no later one takes over an id.
        self._seen = {id(value): (f"opaque {place}", value) for place, value in enumerate(opaque)}

    def digest(self, value: object) -> str:
        if type(value) in _SCALARS:
            return repr(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = ("cycle", value)
            content = hashlib.sha256(type(value).__qualname__.encode())
            for part in self._parts(value):
                content.update(part if isinstance(part, memoryview) else self.digest(part).encode())
                content.update(b"\0")
            self._seen[id(value)] = (content.hexdigest()[:32], value)
        return self._seen[id(value)][0]

    def reached(self) -> list[object]:
        """All that it has looked at, except for scalars."""
        return [value for _, value in self._seen.values()]

    def _parts(self, value: Any) -> Iterable[object]:
        torch = sys.modules.get("torch")
        if type(value) in (list, tuple):
            return value
        if type(value) is dict:
            return [part for item in value.items() for part in item]
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if torch and isinstance(value, torch.Tensor):
            return _of_tensor(value, torch)
        if isinstance(value, types.ModuleType):
            has_variables = is_users_module(value) and value.__name__ != "__main__"
            return [value.__name__, namespace(value) if has_variables else None]
        if isinstance(value, type):
            return _of_class(value)
        if isinstance(value, types.FunctionType):
            return _of_function(value)
        if isinstance(value, types.CodeType):
            return [
                value.co_code,
                value.co_consts,
                value.co_names,
                value.co_varnames,
                value.co_exceptiontable,
            ]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, ForwardRef):
            return [value.__forward_arg__]
        return _of_instance(value)


def _of_tensor(tensor: Any, torch: Any) -> list[object]:
    if torch.nn.parameter.is_lazy(tensor):
        return []
    flat = tensor.detach().to_dense().cpu().contiguous().view(-1)
    return [str(tensor.dtype), tuple(tensor.shape), flat.view(torch.uint8).numpy().data]


def _of_class(kind: type) -> list[object]:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if kind.__module__ == "__main__" or (file and is_users(file)):
        return [kind.__qualname__, kind.__bases__, namespace(kind)]
    return [kind.__module__, kind.__qualname__]


def _of_function(function: types.FunctionType) -> Iterator[object]:
    yield function.__qualname__
    if function.__globals__.get("__name__") == "__main__" or is_users(function.__code__.co_filename):
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__, vars(function))
        names = sorted(set(_names(function.__code__)) & function.__globals__.keys())
        yield {name: function.__globals__[name] for name in names}
    else:
        yield function.__module__
    for cell in function.__closure__ or ():  # this reaches what a decorator has wrapped
        yield _content(cell)


def _names(code: types.CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)


def _of_instance(value: Any) -> list[object]:
    if isinstance(value, types.GeneratorType):
        frame = value.gi_frame
        return [value.gi_code, frame and frame.f_lasti, frame and dict(frame.f_locals)]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # an open file, a lock or the like
        return [type(value)]
    if isinstance(reduced, str):
        return [reduced, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _content(cell: types.CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has no value yet
        return None

"""Libraries that open files in native code, of which Python's audit events would tell nothing."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_OPENERS = {
    "safetensors": "safe_open",
    "safetensors.numpy": "safe_open",
    "safetensors.torch": "safe_open",
    "torch.export": "load",
    "h5py": "File.__init__",
    "onnxruntime": "InferenceSession.__init__",
}
"""By module, the function whose first text or path is the file."""

_WRITING = ("w", "w-", "x", "a", "r+")


def announce_openings() -> None:
    """Have those functions raise the audit event `open`, in modules imported so far and later."""
    for name in _OPENERS.keys() & sys.modules.keys():
        _wrap_opener(name, sys.modules[name])
    sys.meta_path.insert(0, _WrappingFinder())


class _WrappingFinder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in _OPENERS else None
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_wrap(module: ModuleType) -> None:
            execute(module)
            _wrap_opener(name, module)

        spec.loader.exec_module = execute_and_wrap  # type: ignore[method-assign]
        return spec


def _wrap_opener(name: str, module: ModuleType) -> None:
    *path, function = _OPENERS[name].split(".")
    with suppress(AttributeError):  # another module of the same name
        owner = functools.reduce(getattr, path, module)
        setattr(owner, function, _announcing(getattr(owner, function)))


def _announcing(opener: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(opener, updated=())
    def announcing(*arguments: Any, **keywords: Any) -> Any:
        texts = [each for each in (*arguments, *keywords.values()) if isinstance(each, str | os.PathLike)]
        if texts:
            writes = any(text in _WRITING for text in texts[1:])
            sys.audit("open", os.fspath(texts[0]), None, os.O_RDWR if writes else os.O_RDONLY)
        return opener(*arguments, **keywords)

    return announcing

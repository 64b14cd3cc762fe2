"""Libraries that open files in native code, of which Python's audit events would tell nothing."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

OPENERS = {
    "safetensors": ("safetensors:safe_open", "safetensors.numpy:safe_open", "safetensors.torch:safe_open"),
    "torch": ("torch.jit:load",),
    "h5py": ("h5py:File.__init__",),
    "onnxruntime": ("onnxruntime:InferenceSession.__init__",),
}
"""By package, the functions whose first text or path is the file."""

_WRITING = ("w", "w-", "x", "a", "r+")
_announced: set[str] = set()


def announce(package: str) -> None:
    """Import a package of `OPENERS`, if there is one, and have its functions raise the audit event `open`."""
    if package in _announced:
        return
    _announced.add(package)  # importing it raises events that lead here
    for opener in OPENERS[package]:
        module, _, attribute = opener.partition(":")
        *path, name = attribute.split(".")
        with suppress(ImportError, AttributeError):
            owner = functools.reduce(getattr, path, importlib.import_module(module))
            setattr(owner, name, _announcing(getattr(owner, name)))


def _announcing(opener: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(opener, updated=())
    def announcing(*arguments: Any, **keywords: Any) -> Any:
        texts = [each for each in (*arguments, *keywords.values()) if isinstance(each, str | os.PathLike)]
        if texts:
            writes = any(text in _WRITING for text in texts[1:])
            sys.audit("open", os.fspath(texts[0]), None, os.O_RDWR if writes else os.O_RDONLY)
        return opener(*arguments, **keywords)

    return announcing

"""Sending classes and functions to the workers as they are in this process, whether or not
they have a file."""

import functools
import io
import marshal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any, ForwardRef

import cloudpickle

from trimsgd.annotations import without_annotations
from trimsgd.plugins.references import is_users_module

_LOCK = threading.Lock()  # cloudpickle's list of modules is global
_CACHED_FUNCTION = type(functools.cache(len))


def pickled(objects: dict[str, object]) -> bytes:
    """All in one, so that they still share their globals. Project modules that they use go along by value."""
    with _LOCK, _by_value():
        _Pickler(file := io.BytesIO()).dump(objects)
    return file.getvalue()


@contextmanager
def _by_value() -> Iterator[None]:
    already = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if is_users_module(module) and module.__name__ == name and name not in already
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):
    """Also takes the two caching decorators of `functools`, and annotations that cannot be worked out."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file name, by which we know users' code
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, ForwardRef):  # without the namespaces in which its name was looked for
            return ForwardRef, (value.__forward_arg__,)
        if isinstance(value, FunctionType):
            return self._reduced_function(value)
        if isinstance(value, functools.cached_property):
            return _cached_property, (value.func, value.attrname)
        if isinstance(value, _CACHED_FUNCTION) and is_users_module(sys.modules.get(value.__module__)):
            return _cached_function, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)

    def _reduced_function(self, function: FunctionType) -> Any:
        try:
            return super().reducer_override(function)
        except NameError:
            with without_annotations(function):
                return super().reducer_override(function)


def _cached_property(function: Callable[..., Any], name: str) -> object:
    rebuilt = functools.cached_property(function)
    rebuilt.attrname = name
    return rebuilt


def _cached_function(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)

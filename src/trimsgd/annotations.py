"""Reading users' functions whose annotations name what is not there, as under TYPE_CHECKING."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType
from typing import Any

_AS_TEXT: dict[str, Any] = {}
if sys.version_info >= (3, 14):  # docs/gpu.md says why the code also runs on Python 3.12
    from annotationlib import Format

    _AS_TEXT = {"annotation_format": Format.STRING}


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function, **_AS_TEXT).parameters


@contextmanager
def without_annotations(function: FunctionType) -> Iterator[None]:
    """Hides those that Python would work out when they are first read."""
    annotate = getattr(function, "__annotate__", None)
    if annotate is None:
        yield
        return
    function.__annotations__ = {}
    try:
        yield
    finally:
        function.__annotate__ = annotate

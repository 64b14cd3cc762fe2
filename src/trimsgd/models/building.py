"""From a class or a factory to a module, whichever of the usual constructors it has."""

import inspect
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from trimsgd import draws
from trimsgd.annotations import parameters_of
from trimsgd.errors import InputError
from trimsgd.models import paper
from trimsgd.models.resnet import ResNet
from trimsgd.models.transformer import Transformer
from trimsgd.plugins.references import blaming
from trimsgd.spec import Form
from trimsgd.spelling import suggest

Factory = Callable[..., nn.Module]

MODELS: Mapping[str, Factory] = {
    "nn2": paper.nn2,
    "nn3": paper.nn3,
    "lenet": paper.lenet,
    "resnet": ResNet,
    "transformer": Transformer,
}

_PAPER = (paper.nn2, paper.nn3, paper.lenet)
_CLASSES = ("classes", "num_classes", "n_classes", "out_features", "output_dim", "out_dim")
_SHAPE = re.compile(r"^(?!.*(hidden|kernel|patch)).*shape")
_INPUT = re.compile(r"^(in|input|im|img|image)(_|$)|^size$")
_HIDDEN_KEYWORDS = {"torchvision": ("num_classes",), "timm": ("num_classes", "in_chans")}
"""What these libraries' factories take through `**keywords`."""


def name_of(factory: object) -> str:
    """What messages call a class or function."""
    return getattr(factory, "__name__", type(factory).__name__)


def build(factory: Factory, arguments: Mapping[str, Any], form: Form, seed: int) -> nn.Module:
    """The module as that seed initialises it. This seeds the global generators."""
    if form.vocabulary and factory in (*_PAPER, ResNet):
        raise InputError(f"{name_of(factory).lower()} takes numbers, not tokens. Use `transformer`.")
    positional, named = _what_it_asks_for(factory, arguments, form)
    draws.seed_torch(seed, draws.Purpose.WEIGHTS)
    call = ", ".join(
        [*map(repr, positional), *(f"{name}={value!r}" for name, value in {**named, **arguments}.items())]
    )
    with blaming(f"Building {name_of(factory)}({call})"):
        module = factory(*positional, **named, **arguments)
    if not isinstance(module, nn.Module):
        raise InputError(f"{name_of(factory)} returns a {type(module).__name__}, not an nn.Module.")
    if factory in _PAPER:
        paper.initialise(module, seed)
    if _library(factory) == "torchvision" and len(form.shape) == 3 and form.shape[0] == 1:
        module.register_forward_pre_hook(grey_as_colour)
    return module


def _what_it_asks_for(
    factory: Factory, given: Mapping[str, Any], form: Form
) -> tuple[tuple[object, ...], dict[str, object]]:
    """Arguments that describe the data: `(shape, classes)` by position, and any with a customary name."""
    offered = _by_name(form)
    parameters = list(parameters_of(factory).values())
    takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters)
    if inspect.isclass(factory) and factory.__init__ is nn.Module.__init__:
        parameters = []
    names = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    for name in given:
        if name not in names and not takes_any:
            own = [other for other in names if other not in offered]
            advice = suggest(name, own) if own else ""
            raise InputError(f"{name_of(factory)} takes no argument `{name}`. {advice}".strip())

    positional = (form.shape, form.classes) if _starts_with_shape(parameters, given, offered) else ()
    required = [p.name for p in parameters[len(positional) :] if p.name in names and p.default is p.empty]
    wanted = required if positional else [*names, *_HIDDEN_KEYWORDS.get(_library(factory), ())]
    named = {name: offered[name] for name in wanted if name in offered and name not in given}
    for name in required:
        if name not in named and name not in given:
            raise InputError(
                f"{name_of(factory)} needs the argument `{name}`. Set it under the model's label."
            )
    return positional, named


def _starts_with_shape(parameters: list[inspect.Parameter], given: Mapping, offered: Mapping) -> bool:
    if parameters and parameters[0].kind == inspect.Parameter.VAR_POSITIONAL:
        return True
    leading = [p for p in parameters[:2] if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(leading) < 2 or any(p.name in given for p in leading):
        return False
    first = leading[0]
    if _SHAPE.search(first.name) or (isinstance(first.default, tuple) and _INPUT.search(first.name)):
        return True
    has_classes_later = any(p.name in _CLASSES for p in parameters[2:])
    return first.default is first.empty and first.name not in offered and not has_classes_later


def _by_name(form: Form) -> dict[str, object]:
    offered: dict[str, object] = {"task": form.task}
    offered |= dict.fromkeys(("shape", "input_shape"), form.shape)
    offered |= dict.fromkeys(_CLASSES, form.classes)
    offered |= dict.fromkeys(("vocabulary", "vocab_size"), form.vocabulary)
    offered |= dict.fromkeys(("in_features", "input_dim", "in_dim"), math.prod(form.shape))
    if len(form.shape) == 3:
        offered |= dict.fromkeys(("in_channels", "in_chans"), form.shape[0])
    return offered


def _library(factory: Factory) -> str:
    return getattr(factory, "__module__", "").partition(".")[0]


def grey_as_colour(module: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    """torchvision's models take three channels."""
    return (inputs[0].expand(-1, 3, -1, -1),)

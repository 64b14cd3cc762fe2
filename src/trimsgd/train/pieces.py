"""From the names in a run, built-in or the user's own, to the things that they stand for."""

import ast
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from trimsgd.errors import InputError
from trimsgd.models.building import MODELS, Factory, build
from trimsgd.plugins.loading import LOADER
from trimsgd.plugins.references import blaming
from trimsgd.rules.built_in import RULES
from trimsgd.rules.muon import Muon
from trimsgd.rules.rule import Rule
from trimsgd.settings import Value
from trimsgd.spec import Form, Run, is_reference
from trimsgd.tasks.built_in import TASKS
from trimsgd.tasks.task import Task


def load_code(run: Run) -> None:
    """Have all of the run's own code at hand, as it is right after its import."""
    LOADER.begin(run.code_of(reference) for reference in run.references)


def named(run: Run, reference: str) -> Any:
    """The class or function behind one of the run's references."""
    found = LOADER.get(run.code_of(reference).reference)
    if not callable(found):
        raise InputError(f"{reference} is a {type(found).__name__}, not a class or a function.")
    return found


def factory_of(run: Run) -> Factory:
    """What builds the run's model."""
    if not is_reference(run.model):
        return MODELS[run.model]
    found = named(run, run.model)
    if isinstance(found, type) and not issubclass(found, nn.Module):
        raise InputError(f"{run.model} is no subclass of Module.")
    return found


def module_of(run: Run, form: Form) -> nn.Module:
    """The run's model, as its seed initialises it."""
    return build(factory_of(run), keywords(run, run.arguments), form, run.seed)


def as_outputs(returned: Any, form: Form) -> Any:
    """What a model has returned, as tasks and losses take it: in float32 if it was rounded, and with a column
    for a single target, against which a flat tensor would be broadcast."""
    if not isinstance(returned, torch.Tensor):
        return returned
    outputs = returned.float() if returned.dtype == torch.bfloat16 else returned
    return outputs[:, None] if form.task == "regression" and outputs.ndim == 1 else outputs


def rule_of(run: Run) -> type:
    """The class of the run's `Rule` or optimizer."""
    if not is_reference(run.rule):
        return Muon if run.rule == "muon" else RULES[run.rule]
    found = named(run, run.rule)
    if not isinstance(found, type) or not issubclass(found, torch.optim.Optimizer | Rule):
        raise InputError(f"{run.rule} is no subclass of Optimizer or Rule.")
    return found


def task_of(run: Run, form: Form) -> Task:
    """The user's task if the run names one, and otherwise the data's."""
    if not run.task or not is_reference(run.task):
        return TASKS[form.task]()
    return as_task(named(run, run.task), run.task)


def as_task(found: object, reference: str) -> Task:
    """An instance of what `reference` names, which has to be a task."""
    if not isinstance(found, type) or not issubclass(found, Task):
        raise InputError(f"{reference} is no subclass of trimsgd.tasks.Task.")
    with blaming(f"Building {found.__name__}"):
        return found()


def function_or_word(run: Run, setting: str) -> Any:
    """The value of a setting that may name a user's function."""
    return named(run, run[setting]) if is_reference(run[setting]) else run[setting]


def keywords(run: Run, given: Mapping[str, Value]) -> dict[str, Any]:
    """Settings as Python's values."""
    return {
        name: named(run, str(value)) if is_reference(value) else literal(value)
        for name, value in given.items()
    }


def literal(value: Value) -> object:
    """Settings are scalars, so a tuple or None comes as its text."""
    is_literal = isinstance(value, str) and (value.startswith("(") or value == "None")
    return ast.literal_eval(str(value)) if is_literal else value

"""Optuna's samplers by name."""

import importlib
import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import optuna
from optuna.samplers import BaseSampler

from trimsgd.annotations import parameters_of
from trimsgd.errors import InputError
from trimsgd.spelling import suggest


@contextmanager
def quietly() -> Iterator[None]:
    """Without Optuna's log of each study and its warnings about experimental features."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def make_sampler(name: str, seed: int) -> BaseSampler:
    """The sampler `tpe` or `module:Class`. It has no random start of its own, as it is given one."""
    if name == "tpe":
        return optuna.samplers.TPESampler(n_startup_trials=1, seed=seed, constant_liar=True)
    kind = _sampler_class(name)
    accepted = parameters_of(kind)
    offered = {"seed": seed, "n_startup_trials": 1}
    return kind(**{option: value for option, value in offered.items() if option in accepted})


def try_out(reference: str) -> None:
    """Refuse a sampler that cannot propose a few trials in a range."""
    if _sampler_class(reference) in (optuna.samplers.GridSampler, optuna.samplers.BruteForceSampler):
        raise InputError(f"`{reference}` goes through every combination. Write `sampler: grid` for that.")
    ranges = dict.fromkeys("xy", optuna.distributions.FloatDistribution(0, 1))
    try:
        with quietly():
            study = optuna.create_study(sampler=make_sampler(reference, seed=0))
            for value in range(3):
                study.tell(study.ask(dict(ranges)), value)
    except Exception as error:
        raise InputError(f"`{reference}` cannot propose trials. {type(error).__name__}: {error}") from None


def _sampler_class(reference: str) -> type[BaseSampler]:
    module_name, _, name = reference.partition(":")
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise InputError(f"the module `{module_name}` cannot be imported: {error}") from None
    samplers = {
        found: kind
        for found, kind in vars(module).items()
        if inspect.isclass(kind) and issubclass(kind, BaseSampler) and not inspect.isabstract(kind)
    }
    if name not in samplers:
        advice = suggest(name, samplers) if samplers else ""
        raise InputError(f"`{module_name}` has no Optuna sampler called `{name}`. {advice}".strip())
    return samplers[name]

"""Optuna's samplers, asked in memory so that their proposals follow from the results alone."""

import warnings
from collections.abc import Mapping, Sequence

import optuna

from study.space.distributions import distribution
from study.space.domains import Domain, Range
from study.store.trials import Settings


def propose(
    sampler: str, domains: Mapping[str, Domain], history: Sequence[tuple[Settings, float]], count: int
) -> list[Settings]:
    """`count` trials to follow `history`, in which a diverged trial has an infinite value.

    `random` and `qmc` take no history: a larger `count` gives the same trials and then more.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    fixed = {name: one[0] for name, one in domains.items() if not isinstance(one, Range) and len(one) == 1}
    free = {name: distribution(domain) for name, domain in domains.items() if name not in fixed}
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study = optuna.create_study(sampler=_sampler(sampler, len(history)))
        for settings, value in history:
            params = {name: settings[name] for name in free}
            study.add_trial(optuna.trial.create_trial(params=params, distributions=free, value=value))
        if sampler == "qmc":  # asked in the usual way, it would draw its first trial at random
            blank = optuna.trial.create_trial(value=0)
            return [fixed | study.sampler.sample_relative(study, blank, free) for _ in range(count)]
        return [fixed | study.ask(free).params for _ in range(count)]


def _sampler(name: str, seed: int) -> optuna.samplers.BaseSampler:
    if name == "random":
        return optuna.samplers.RandomSampler(seed)
    if name == "qmc":
        return optuna.samplers.QMCSampler(scramble=True, seed=seed)
    return optuna.samplers.TPESampler(n_startup_trials=1, seed=seed, constant_liar=True)

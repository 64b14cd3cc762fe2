"""Optuna's samplers, asked in memory so that their proposals follow from the results alone."""

from collections.abc import Mapping, Sequence

import optuna

from study.search.stratified import ZERO_SHARE
from study.space.distributions import distribution
from study.space.domains import Domain, Range
from study.space.samplers import make_sampler, quietly
from study.store.trials import Settings
from trimsgd.spec import fingerprint

Batch = Sequence[tuple[Settings, float]]
"""Trials that were proposed together, with their values. That of a diverged trial is infinite."""

_WITHOUT_STATE = ("tpe", "optuna.samplers:TPESampler", "optuna.samplers:GPSampler")


def propose(
    sampler: str, domains: Mapping[str, Domain], batches: Sequence[Batch], count: int, stream: str
) -> list[Settings]:
    """`count` trials to follow `batches`. A sampler that keeps state is first led through them again."""
    from_zero = {name for name, domain in domains.items() if isinstance(domain, Range) and domain.low == 0}
    distributions = {name: distribution(_reaching_below_zero(domain)) for name, domain in domains.items()}
    stateless = sampler in _WITHOUT_STATE
    seed = int(fingerprint(stream, len(batches) if stateless else 0)[:8], 16)

    def settings_of(trial: optuna.Trial) -> Settings:
        params = trial.params
        return params | {name: type(params[name])(0) for name in from_zero if params[name] < 0}

    with quietly():
        study = optuna.create_study(sampler=make_sampler(sampler, seed))
        for number, batch in enumerate(batches):
            asked = [] if stateless or number == 0 else [study.ask(distributions) for _ in batch]
            for settings, value in batch:
                params = {name: settings[name] for name in domains}
                same = next((trial for trial in asked if settings_of(trial) == params), None)
                if same:
                    asked.remove(same)
                    study.tell(same, value)
                else:
                    known = optuna.trial.create_trial(params=params, distributions=distributions, value=value)
                    study.add_trial(known)
            for trial in asked:
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return [settings_of(study.ask(distributions)) for _ in range(count)]


def _reaching_below_zero(domain: Domain) -> Domain:
    """A range that starts at 0 gains a negative part, all of which stands for 0."""
    if not isinstance(domain, Range) or domain.low != 0:
        return domain
    return domain.model_copy(update={"low": -domain.high * ZERO_SHARE / (1 - ZERO_SHARE)})

"""A setting's domain in Optuna's terms."""

import optuna

from study.space.domains import Domain, Range


def distribution(domain: Domain) -> optuna.distributions.BaseDistribution:
    """Choices are categorical, in the order written; a range is an integer or a float distribution."""
    if not isinstance(domain, Range):
        return optuna.distributions.CategoricalDistribution(domain)
    if domain.integer:
        return optuna.distributions.IntDistribution(int(domain.low), int(domain.high), log=domain.log)
    return optuna.distributions.FloatDistribution(domain.low, domain.high, log=domain.log)

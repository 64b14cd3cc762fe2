"""How large a space is."""

import math

from study.space.schema import Space


def most_runs(space: Space) -> int:
    """The runs of the whole study if racing drops nothing, the winners' final runs included."""
    trials = sum(
        space.search.trials
        or math.prod(len(domain) for domain in optimizer.settings.values() if isinstance(domain, tuple))
        for optimizer in space.optimizers.values()
    )
    finals = len(space.optimizers) if space.select_on == "validation" else 0
    return len(space.datasets) * len(space.models) * (trials + finals) * space.seeds

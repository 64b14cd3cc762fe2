"""How large a space is."""

import math

from study.space.schema import Cell, Space

REFINE_CAP = 12
"""The most trials that finding a rate and refining add to one search, whichever the optimizer."""

FOUND_RATES = 3
"""A grid without `lr` is crossed with this many rates: the best one found, and its two neighbours."""

_DEFAULT_REPEATS = 5


def repeats(space: Space) -> int:
    """How many independent searches each cell of a new study gets."""
    if space.search.repeats:
        return space.search.repeats
    return 1 if space.search.sampler == "grid" else min(_DEFAULT_REPEATS, space.seeds)


def seed_shares(seeds: int, searches: int) -> list[range]:
    """The seeds of each search. They are dealt out in turn, and every search gets at least one."""
    return [range(search, max(seeds, searches), searches) for search in range(searches)]


def refines(space: Space, cell: Cell) -> bool:
    """Whether the cell's searches add trials around their best one."""
    return space.search.refine or space.optimizers[cell.optimizer].find_lr


def may_end_early(space: Space) -> bool:
    """Whether the study's counts of trials and runs are only upper bounds."""
    return bool(space.search.race) or any(refines(space, cell) for cell in space.cells())


def proposed_trials(space: Space, cell: Cell) -> int:
    """How many trials the grid or the sampler gives one search."""
    if space.search.trials:
        return space.search.trials
    sizes = {name: len(domain) for name, domain in space.domains(cell).items() if isinstance(domain, tuple)}
    if space.optimizers[cell.optimizer].find_lr:
        # The first combination has had its rates while they were being found.
        return FOUND_RATES * (math.prod(sizes.values()) - 1)
    return math.prod(sizes.values())


def most_trials(space: Space, cell: Cell) -> int:
    """The most trials of one search."""
    return proposed_trials(space, cell) + (REFINE_CAP if refines(space, cell) else 0)


def most_runs(space: Space) -> int:
    """The runs of the whole study if racing drops nothing, the winners' final runs included."""
    finals = 1 if space.select_on == "validation" else 0
    cells = [
        Cell(space.datasets[0], model, optimizer) for model in space.models for optimizer in space.optimizers
    ]
    trials = sum(most_trials(space, cell) + finals for cell in cells)
    return len(space.datasets) * trials * max(space.seeds, repeats(space))

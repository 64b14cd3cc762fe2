"""Which faster route trains as the plain loop does."""

from collections.abc import Sequence
from dataclasses import replace

from trimsgd import draws
from trimsgd.errors import Replan
from trimsgd.memory import is_out_of_memory
from trimsgd.plugins.digest import digest
from trimsgd.plugins.loading import LOADER
from trimsgd.rules.rule import Rule
from trimsgd.spec import Pack, Route, Run, Traits, is_reference
from trimsgd.train import pieces
from trimsgd.train.fused.whole_step import FusedStep
from trimsgd.train.probe.brief import (
    agree,
    alike,
    by_gradients,
    first_steps,
    gap,
    shortened,
    trained,
    vector,
    with_settings,
)
from trimsgd.train.probe.optimizer import at_best
from trimsgd.train.resident import Resident
from trimsgd.train.training import Training

_SLOWER: dict[Route, Route] = {"fused": "shared", "shared": "plain"}
_TOLERANCE = 0.1
"""Rounding now and then flips a ReLU or a sign, which an adaptive rule turns into a gap of some percent."""
_GRADIENT_TOLERANCE = 0.05
_ROUNDED_TOLERANCE = 0.4


def narrowed(traits: Traits, plain: Training) -> Traits:
    """`traits`, with the fastest route up to its own on which the run of `plain` ends where that did."""
    if traits.keeps_plain(plain.pack.runs[0]):
        return traits
    while traits.route != "plain" and (obstacle := _obstacle(traits, plain)):
        traits = replace(traits, route=_SLOWER[traits.route], obstacle=obstacle)
    return traits


def by_trace(runs: Sequence[Run], data: Resident, traits: Traits) -> Traits:
    """The fastest route on which a trace of the module trains as the plain loop does, for all these runs."""
    for alone in (False, True):
        way = at_best(replace(traits, traced=True, alone=alone), runs)
        if all(map(way.keeps_plain, runs)):
            return traits
        for run in runs:
            way = way if way.keeps_plain(run) else checked_trace(run, data, way)
        if way.route != "plain":
            return way
    return replace(way, traced=False, alone=False)


def checked_trace(run: Run, data: Resident, way: Traits) -> Traits:
    """That way with a trace, if it passes; else a slower route. Each parameter's gradient is compared too."""
    if way.route == "plain":
        return way
    data, plain = first_steps(data, run), replace(way, route="plain")
    way = narrowed(way, trained(Pack((shortened(run),), plain), data))
    if way.route != "plain" and (obstacle := _trace_obstacle(by_gradients(run), data, way)):
        return replace(plain, obstacle=obstacle)
    return way


def _trace_obstacle(run: Run, data: Resident, way: Traits) -> str | None:
    def both(run: Run) -> tuple[Training, Training]:
        mates = () if way.alone else (with_settings(run, lr=run["lr"] / 2),)  # this one shares its batches
        return trained(Pack((run,), replace(way, route="plain")), data), trained(
            Pack((run, *mates), way), data
        )

    try:
        exact = replace(run, precision="float32")
        start = vector(Training(Pack((exact,), way), data).route.weights(0))
        Training(Pack((_mate(exact, 1, run["lr"]),), way), data)  # another seed's module must fit the trace
        is_alike = agree(*both(exact), _GRADIENT_TOLERANCE)
        if is_alike and run != exact:
            is_alike = gap(*both(run), start) < _ROUNDED_TOLERANCE
    except Replan as replan:
        return replan.obstacle
    except Exception as error:
        return f"its trace fails with {type(error).__name__}"
    return None if is_alike else "a trace of its model has other gradients"


def _obstacle(traits: Traits, plain: Training) -> str | None:
    (run,), data = plain.pack.runs, plain.data
    try:
        is_users_rule = (
            traits.route == "fused" and is_reference(run.rule) and issubclass(pieces.rule_of(run), Rule)
        )
        mates = (_mate(run, 1, run["lr"]),) if is_users_rule or not traits.alone else ()
        training = Training(Pack((run, *mates), traits), data)
        start = vector(training.route.weights(0))
        if is_users_rule and (obstacle := _rule_obstacle(training)):
            return obstacle
        while not training.done:
            training.advance()
    except Replan as replan:
        return replan.obstacle
    except Exception as error:
        if is_out_of_memory(error):
            return "a pack does not fit in memory"
        return f"it fails in a pack with {type(error).__name__}"
    return None if gap(plain, training, start) < _TOLERANCE else "a pack ends elsewhere than the plain loop"


def _rule_obstacle(training: Training) -> str | None:
    """What would make a user's `Rule` train differently once it is packed or compiled."""
    assert isinstance(training.route, FusedStep)
    packed, (run, _) = training.route.packed, training.pack.runs
    states = [dict(state) for state in packed.state.rule]
    remembered, random = digest(vars(packed.program.rule)), draws.global_state()
    while not training.done:
        training.advance()
    for before, after in zip(states, packed.state.rule, strict=True):
        if assigned := [name for name in after if after[name] is not before.get(name)]:
            return f"its rule assigns to state[{assigned[0]!r}], instead of changing it in place"
    if digest(vars(packed.program.rule)) != remembered or LOADER.has_changed():
        return "its rule keeps something outside `state`"
    if draws.global_state() != random:
        return 'its rule draws random numbers, instead of using `c["z"]`'
    # Both orders, as a rule may read the first or the last of a coefficient's numbers for all runs.
    mate = _mate(run, 2, 1.0)
    before_it = trained(replace(training.pack, runs=(run, mate)), training.data)
    after_it = trained(replace(training.pack, runs=(mate, run)), training.data)
    after_it.weights.reverse()
    start = vector(Training(training.pack, training.data).route.weights(0))
    if not alike(training, before_it) or gap(training, after_it, start) > _TOLERANCE:
        return "its rule lets the runs of a pack affect each other; reduce only over the axes 1 and 2"
    return None


def _mate(run: Run, seed: int, lr: float) -> Run:
    return replace(with_settings(run, lr=lr), seed=run.seed + seed)

"""Timing the ways in which a long study's cell could train, and choosing the fastest that is right."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from trimsgd.memory import is_out_of_memory
from trimsgd.spec import Pack, Run, Traits
from trimsgd.train import pulse
from trimsgd.train.probe import routes
from trimsgd.train.resident import Resident
from trimsgd.train.traced.network import network_for
from trimsgd.train.training import Training

_EPOCHS = 3
_STEPS = 24  # in each of them, for a model as cheap as `nn2`
_SHARE_OF_STUDY = 0.05  # that may go into compiling more than the most promising way
_PACKS_GAIN = 1.5  # a pack gains about this much more from compiling than a single run
_LEAD = 0.95  # a later way must take less than this of an earlier one's time, or noise would choose
_CLOSE = 1.4  # ways within this factor of the fastest are timed again, in turns
_TURNS = 4


def choose(
    runs: Sequence[Run], data: Resident, traits: Traits, size: int, cost: float, steps: float
) -> Traits:
    """`traits` are the try-out's for these sample runs. The study has that many `steps` of such runs, each
    with the `cost` of so many of `nn2`'s, in packs of at most `size`."""
    began, traits = time.monotonic(), replace(traits, timed=True)
    traced = routes.by_trace(runs, data, traits)
    if traced.route == "plain":
        return traced if traits.route == "plain" else traits
    run = next(run for run in runs if not traced.keeps_plain(run))
    ways = [replace(traits, route="plain") if traits.keeps_plain(run) else traits]
    ways += _variants(run, data, traced, size, has_own_layers=ways[0].route != "plain")
    if len(ways) == 1:
        return traits

    count = max(3, round(_STEPS / max(1, cost)))
    timing = partial(_step_seconds, run, data.few(count * run["batch_size"], held=32), size)
    uncompiled = {way: timing(way, compile=False) for way in ways}
    compiled: dict[Traits, float] = {}
    budget = _SHARE_OF_STUDY * steps * min(uncompiled.values())
    for way in sorted(ways, key=lambda way: uncompiled[way] * (_PACKS_GAIN if way.alone else 1)):
        has_time = not compiled or time.monotonic() - began < budget
        if way.route != "plain" and has_time and math.isfinite(uncompiled[way]):
            compiled[way] = timing(way, compile=True)

    times = {}
    for way in ways:
        times[way] = min(uncompiled[way], compiled.get(way, math.inf))
        if compiled.get(way, 0) > uncompiled[way]:  # that may be drift, so both forms are timed again
            times[replace(way, compiles=False)] = uncompiled[way]
    best = _fastest(times, lambda way: timing(way, compile=way in compiled)) or traits
    return replace(best, obstacle="timing found that fastest") if best.route == "plain" else best


def _fastest(times: dict[Traits, float], time_again: Callable[[Traits], float]) -> Traits | None:
    """The first `times` lie far apart, with compiling between them, and a machine's speed drifts."""
    shortest = min(times.values())
    close = [way for way, seconds in times.items() if seconds < _CLOSE * shortest]
    if len(close) < 2:
        return close[0] if close else None
    turns = [[time_again(way) for way in close] for _ in range(_TURNS)]
    medians = dict(zip(close, map(median, zip(*turns, strict=True)), strict=True))
    best = close[0]
    for way in close[1:]:
        if medians[way] < _LEAD * medians[best]:
            best = way
    return best


def _variants(run: Run, data: Resident, traced: Traits, size: int, has_own_layers: bool) -> Iterator[Traits]:
    """Where our own layers fit, a trace is worth timing only for the zeros that it skips."""
    kinds = [] if has_own_layers else [traced]
    sparse = replace(traced, sparse=True)
    may_skip_zeros = data.device.type == "cpu" and _has_zeros(run, data)
    if may_skip_zeros and routes.checked_trace(run, data, sparse) == sparse:
        kinds.append(sparse)
    for kind in kinds:
        yield kind
        if size > 1 and not kind.alone and not has_own_layers:
            yield replace(kind, alone=True)


def _has_zeros(run: Run, data: Resident) -> bool:
    try:
        return network_for(run, data, smoothed=False, sparse=True).skips_zeros
    except Exception:  # that rules out this way alone
        return False


def _step_seconds(run: Run, data: Resident, size: int, way: Traits, compile: bool) -> float:
    """Those of one run, in the best of a few epochs; infinite if that way fails."""
    pulse.beat(pulse.LONG)
    size = 1 if way.alone or way.route == "plain" else size
    try:
        with warnings.catch_warnings(action="ignore"):
            training = Training(Pack((replace(run, epochs=_EPOCHS),) * size, way, compile), data)
            return (
                min(_epoch_seconds(training, number) for number in range(_EPOCHS))
                / training.epochs.steps
                / size
            )
    except Exception as error:
        if size == 1 or not is_out_of_memory(error):
            return math.inf
    return _step_seconds(run, data, size // 2, way, compile)  # out here, the failed pack's memory is free


def _epoch_seconds(training: Training, number: int) -> float:
    """Without evaluation, which would have to be compiled too."""
    epoch, factors = training.epochs.draw(number), training.epochs.factors(number)
    began = time.perf_counter()
    training.route.train(number, epoch, factors).cpu()  # that waits for a GPU
    return time.perf_counter() - began

"""Timing the ways in which a long study's cell could train, and choosing the fastest that is right."""

import math
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from trimsgd.errors import Replan
from trimsgd.spec import Pack, Run, Traits
from trimsgd.train import pulse
from trimsgd.train.probe import optimizer, routes
from trimsgd.train.probe.brief import agree, by_gradients, first_steps, gap, shortened, trained, vector
from trimsgd.train.resident import Resident
from trimsgd.train.traced.network import network_for
from trimsgd.train.training import Training

_EPOCHS = 3
_STEPS = 24  # in each of them, for a model as cheap as `nn2`
_SHARE_OF_STUDY = 0.05  # that may go into compiling more than the most promising way
_LEAD = 0.95  # a later way must take less than this of an earlier one's time, or noise would choose
_GRADIENT_TOLERANCE = 0.05
_COMPILED_TOLERANCE = {"float32": 0.1, "bfloat16": 0.5}


def choose(runs: Sequence[Run], data: Resident, traits: Traits, size: int, steps: float) -> Traits:
    """`traits` are the try-out's for these sample runs. The study has that many `steps` of such runs, in
    packs of at most `size`."""
    began = time.monotonic()
    traced = _traced(runs, data, traits)
    if traced.route == "plain":
        return traced if traits.route == "plain" else traits
    run = next(run for run in runs if not traced.keeps_plain(run))
    ways = [replace(traits, route="plain") if traits.keeps_plain(run) else traits]
    ways += _variants(run, data, traced, size, has_own_layers=ways[0].route != "plain")
    if len(ways) == 1:
        return traits

    count = max(3, round(_STEPS / max(1, traits.cost or 1)))
    few = data.few(count * run["batch_size"], held=32)
    timed = {way: Timed(run, few, way, size, compile=False) for way in ways}
    compiled: dict[Traits, Timed] = {}
    budget = _SHARE_OF_STUDY * steps * min(each.step_seconds for each in timed.values())
    for way in sorted(ways, key=lambda way: timed[way].step_seconds):
        has_time = not compiled or time.monotonic() - began < budget
        if way.route != "plain" and has_time and math.isfinite(timed[way].step_seconds):
            compiled[way] = Timed(run, few, way, size, compile=True)

    best, shortest = traits, math.inf
    for way in ways:
        if way in compiled and compiled[way].follows(timed[way]):
            if compiled[way].step_seconds < _LEAD * shortest:
                best, shortest = way, compiled[way].step_seconds
        if timed[way].step_seconds < _LEAD * shortest:
            best, shortest = replace(way, compiles=way not in compiled), timed[way].step_seconds
    return replace(best, obstacle="timing found that fastest") if best.route == "plain" else best


def _traced(runs: Sequence[Run], data: Resident, traits: Traits) -> Traits:
    """The fastest route on which a trace of the module trains as the plain loop does."""
    for alone in (False, True):
        found = optimizer.at_best(replace(traits, traced=True, alone=alone), runs)
        able = [shortened(run) for run in runs if not found.keeps_plain(run)]
        if not able:
            return traits if traits.route == "plain" else replace(traits, route="plain")
        for run in able:
            found = _checked(run, first_steps(data, run), found)
        if found.route != "plain":
            return found
    return replace(found, traced=False, alone=False)


def _checked(run: Run, data: Resident, way: Traits) -> Traits:
    """That way, a slower route like it, or the plain loop."""
    if way.route == "plain":
        return way
    plain = replace(way, route="plain")
    way = routes.narrowed(way, trained(Pack((run,), plain), data))
    if way.route == "plain":
        return way
    gentle = by_gradients(run)
    packed = trained(Pack((gentle,) * (1 if way.alone else 2), way), data)
    if agree(trained(Pack((gentle,), plain), data), packed, _GRADIENT_TOLERANCE):
        return way
    return replace(plain, obstacle="a trace of its model has other gradients")


def _variants(run: Run, data: Resident, traced: Traits, size: int, has_own_layers: bool) -> Iterator[Traits]:
    """Where our own layers fit, a trace is worth timing only for the zeros that it skips."""
    kinds = [] if has_own_layers else [traced]
    if data.device.type == "cpu" and network_for(run, data, smoothed=False, sparse=True).skips_zeros:
        sparse, brief = replace(traced, sparse=True), shortened(run)
        if _checked(brief, first_steps(data, brief), sparse) == sparse:
            kinds.append(sparse)
    for kind in kinds:
        yield kind
        if size > 1 and not kind.alone and not has_own_layers:
            yield replace(kind, alone=True)


class Timed:
    """A brief training in one way. `step_seconds` are those of one run, and infinite if the way fails."""

    def __init__(self, run: Run, data: Resident, way: Traits, size: int, compile: bool) -> None:
        self.step_seconds = math.inf
        size = 1 if way.alone or way.route == "plain" else size
        while True:
            pulse.beat(pulse.LONG)
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._time(Pack((replace(run, epochs=_EPOCHS + 1),) * size, way, compile), data)
                return
            except Replan:
                return
            except torch.OutOfMemoryError:
                if size == 1:
                    return
                size //= 2

    def _time(self, pack: Pack, data: Resident) -> None:
        training = Training(pack, data)
        self._start = vector(training.route.weights(0))
        seconds: list[float] = []
        while len(seconds) < _EPOCHS and not training.done:
            seconds.append(training.seconds)
            training.advance()
            seconds[-1] = training.seconds - seconds[-1]
            if len(seconds) == 1:
                self._after_one = vector(training.route.weights(0))
        self._precision = pack.runs[0].precision
        self.step_seconds = min(seconds) / training.epochs.steps / len(pack.runs)

    def follows(self, other: "Timed") -> bool:
        """Whether its first epoch has ended near the other's."""
        if not math.isfinite(self.step_seconds):
            return False
        distance, moved = (self._after_one - other._after_one).norm(), (other._after_one - self._start).norm()
        return bool(distance <= _COMPILED_TOLERANCE[self._precision] * moved)

"""Which runs train together, on which route, and whether their step is compiled.

All of these change rounding, so they follow from the plan alone, which records any choice made by timing.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from statistics import harmonic_mean

from study.run import sizes
from study.search.cell import most_runs
from study.search.needs import Need, run_of
from study.space.schema import Cell
from study.space.size import most_trials, repeats
from study.store.plan import Plan
from study.store.trials import Stage
from trimsgd.hardware import Hardware
from trimsgd.spec import DIAGNOSED_EXAMPLES, Pack, Run, Traits

_COMPILE_FROM = 60_000  # steps of nn2 on a CPU, in all; compiling takes some seconds and saves a third
_TRACE_FROM = 20_000  # the same for tracing a model that would otherwise be in the plain loop
_COMPILE_TRACE_FROM = 5_000  # uncompiled, a trace may be no faster than that loop
_COMPILE_FROM_GPU = 1_000_000  # the same within one pack, as a GPU's packs differ in shape
_LEAST_GPU_COST = 32  # of a pack's step: a smaller one is no faster, as it takes as many launches
_DIAGNOSIS_EPOCHS = 1000  # over its sample, the curvature measures take about as long as this many


def load(plan: Plan, cell: Cell) -> sizes.Load:
    """Of one of the cell's runs."""
    form = plan.facts_of(cell.dataset).form
    model, batch_size = plan.space.model(cell.model).model, max(plan.space.batch_sizes(cell.optimizer))
    return sizes.load_of(model, plan.traits_of(cell), form.shape if form else (), batch_size)


def steps(plan: Plan, cell: Cell) -> float:
    """Those of one of the cell's search runs."""
    examples = plan.examples[cell.dataset][plan.space.select_on]
    return examples // harmonic_mean(plan.space.batch_sizes(cell.optimizer)) * plan.space.epochs


def work(plan: Plan, cell: Cell) -> float:
    """The cost of such a run, in steps of `nn2`."""
    return steps(plan, cell) * load(plan, cell).cost


def work_of_program(plan: Plan, cells: Sequence[Cell], stage: Stage) -> float:
    """The cost of those cells' runs in a stage that share one compiled step. Each batch size, and each value
    of a model's argument, has its own."""
    space, programs = plan.space, 1
    for cell in cells if stage == "search" else ():
        shaping = {*space.model_arguments(cell.model), "batch_size"}
        domains = [domain for name, domain in space.domains(cell).items() if name in shaping]
        trials = most_trials(space, cell) * repeats(space)
        count = math.prod(len(domain) if isinstance(domain, tuple) else trials for domain in domains)
        programs = max(programs, min(count, trials))
    cost = max(load(plan, cell).cost for cell in cells)
    if any(traits.route == "plain" or traits.traced for traits in map(plan.traits_of, cells)):
        cost = max(cost, 1)  # however small the model, Python takes that long over a step
    return cost * sum(steps(plan, cell) * most_runs(space, cell)[stage] for cell in cells) / programs


def repays_timing(plan: Plan, cells: Sequence[Cell]) -> bool:
    """Whether these cells, which are alike, are long enough for tracing their model and timing the ways."""
    is_plain = plan.traits_of(cells[0]).route == "plain"
    if plan.gpu and not is_plain:  # our own layers are the only way there
        return False
    return work_of_program(plan, cells, "search") >= (_TRACE_FROM if is_plain else _COMPILE_FROM)


def diagnosis_work(plan: Plan, cell: Cell) -> float:
    """The same for one run's curvature measures."""
    return (
        _DIAGNOSIS_EPOCHS
        * min(DIAGNOSED_EXAMPLES, plan.examples[cell.dataset]["test"])
        / 128
        * load(plan, cell).cost
    )


def pack_sizes(plan: Plan, hardware: Hardware, workers: int, earlier: dict[str, int]) -> dict[str, int]:
    """For each model, the most runs in a pack. An `earlier` size stays, if the device has room for it."""
    space = plan.space
    runs = sum(most_runs(space, cell)["search"] for cell in space.cells())
    found = {}
    for model in space.models:
        loads = [load(plan, cell) for cell in space.cells() if cell.model == model]
        highest = sizes.Load(max(each.cost for each in loads), max(each.megabytes for each in loads))
        found[model] = earlier.get(model) or sizes.pack_size(highest, runs, hardware, workers)
        if hardware.gpu:
            found[model] = min(found[model], sizes.most_that_fit(highest, hardware, workers))
    return found


def packs(plan: Plan, needs: Iterable[Need], whole_round: Sequence[Need]) -> Iterator[Sequence[Need]]:
    """Group a round's distinct runs that are missing. Leaving out whole packs, as a resumed launch does,
    leaves the others as they were. The largest come first, so that the workers end close together."""
    last_seed = max(map(_seed, whole_round), default=0)
    of_last_seed = len({need.run.key for need in whole_round if _seed(need) == last_seed})
    kinds: dict[tuple[object, bool, Traits], list[Need]] = defaultdict(list)
    kind_of_trial: dict[tuple[int, Stage, bool], list[Need]] = {}  # a trial's seeds are all of one kind
    for need in needs:
        trial = (id(need.trial), need.run.stage, need.reported)
        if trial not in kind_of_trial:
            run = _run(plan, need)
            kind_of_trial[trial] = kinds[run.pack_key, need.reported, traits_for(plan, need.trial.cell, run)]
        kind_of_trial[trial].append(need)
    found: list[Sequence[Need]] = []
    for (_, _, traits), alike in kinds.items():
        size = size_of(plan, alike[0].trial.cell, traits)
        alike.sort(key=_seed)
        if plan.gpu:
            found += _whole_seeds(alike, size)
        elif plan.space.search.race and of_last_seed <= size:  # all other cores would wait for a lone pack
            found += _full_or_single([need for need in alike if _seed(need) != last_seed], size)
            found += [[need] for need in alike if _seed(need) == last_seed]
        else:
            found += _full_or_single(alike, size)
    return iter(sorted(found, key=len, reverse=True))


def trains_alone(plan: Plan, need: Need, of_seed: int) -> bool:
    """Whether the run gets a pack of its own in a race's round that adds at most so many of its seed."""
    size = size_of(plan, need.trial.cell, traits_for(plan, need.trial.cell, _run(plan, need)))
    return size == 1 or (not plan.gpu and of_seed <= size)


def halves(needs: Sequence[Need]) -> tuple[Sequence[Need], Sequence[Need]]:
    """A pack in two parts, cut between seeds if it has several, so that their runs still share batches."""
    cuts = [place for place in range(1, len(needs)) if _seed(needs[place - 1]) != _seed(needs[place])]
    cut = min(cuts, key=lambda place: abs(place - len(needs) / 2), default=len(needs) // 2)
    return needs[:cut], needs[cut:]


def describe(plan: Plan, needs: Sequence[Need]) -> Pack:
    """The pack as the trainer takes it."""
    space, cell, stage = plan.space, needs[0].trial.cell, needs[0].run.stage
    runs = tuple(_run(plan, need) for need in needs)
    traits = traits_for(plan, cell, runs[0])
    if plan.gpu:
        cost = max(load(plan, cell).cost * len(needs), _LEAST_GPU_COST)
        is_long = steps(plan, cell) * cost >= _COMPILE_FROM_GPU
    else:
        rule = space.optimizers[cell.optimizer].rule
        alike = [
            cell._replace(optimizer=label) for label, other in space.optimizers.items() if other.rule == rule
        ]
        is_long = work_of_program(plan, alike, stage) >= (
            _COMPILE_TRACE_FROM if traits.traced else _COMPILE_FROM
        )
    return Pack(runs, traits, is_long and traits.compiles)


def traits_for(plan: Plan, cell: Cell, run: Run) -> Traits:
    """The cell's, but with the plain loop for a run that needs it."""
    traits = plan.traits_of(cell)
    return replace(traits, route="plain") if traits.keeps_plain(run) else traits


def size_of(plan: Plan, cell: Cell, traits: Traits) -> int:
    """The most runs in one of the cell's packs."""
    return 1 if traits.route == "plain" or traits.alone else plan.pack_sizes[cell.model]


def _full_or_single(needs: Sequence[Need], size: int) -> Iterator[Sequence[Need]]:
    """On a CPU only a shared batch pays, and two shapes are all that has to be compiled."""
    for _, group in groupby(needs, _seed):
        for chunk in _chunks(list(group), size):
            yield from [chunk] if len(chunk) == size else _chunks(chunk, 1)


def _whole_seeds(needs: Sequence[Need], size: int) -> Iterator[Sequence[Need]]:
    """Packs in which all seeds have equally many runs, as only then do a seed's runs share their batches."""
    by_count: dict[int, list[Need]] = defaultdict(list)
    for _, group in groupby(needs, _seed):
        of_seed = list(group)
        by_count[len(of_seed)] += of_seed
    for count, alike in by_count.items():
        if count <= size:
            yield from _chunks(alike, size - size % count)
        else:
            for of_one_seed in _chunks(alike, count):
                yield from _chunks(of_one_seed, math.ceil(count / math.ceil(count / size)))


def _run(plan: Plan, need: Need) -> Run:
    return run_of(plan, need.trial.cell, need.trial.settings, need.run.stage, need.run.seed)


def _seed(need: Need) -> int:
    return need.run.seed


def _chunks(needs: Sequence[Need], size: int) -> Iterator[Sequence[Need]]:
    return (needs[start : start + size] for start in range(0, len(needs), size))

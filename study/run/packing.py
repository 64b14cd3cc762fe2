"""Which runs train together, and whether their step is compiled.

Both change rounding, so both follow from the plan alone, never from timing or from the number of workers.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from study.search.cell import most_runs
from study.search.runs import Need, description, recipe
from study.space.schema import Space
from study.store.plan import Plan
from trimsgd.hardware import Hardware
from trimsgd.settings import MODELS, Pack


@dataclass(frozen=True)
class _Cost:
    """Of one run: the time of a step on a CPU relative to `nn2`'s, and a generous guess at its GPU memory."""

    time: float
    megabytes: int
    cpu_pack: int


_COSTS = {"nn2": _Cost(1, 48, 4), "nn3": _Cost(1.3, 56, 4), "lenet": _Cost(14, 200, 1)}
_UNKNOWN = _Cost(14, 0, 1)
_GPU_PACK = 240
_GPU_STRIDE = 24  # divides by most counts of trials per seed, so that whole seeds share their batches
_COMPILE_FROM = 60_000  # steps of nn2 on a CPU, in all; compiling takes some seconds and saves a third
_COMPILE_FROM_GPU = 1_000_000  # the same within one pack, as a GPU's packs differ in shape


def work(plan: Plan, dataset: str, model: str) -> float:
    """The cost of one of its search runs, in steps of `nn2`."""
    steps = plan.examples[dataset][plan.space.select_on] // plan.space.batch_size * plan.space.epochs
    return steps * _COSTS.get(model, _UNKNOWN).time


def pack_sizes(space: Space, hardware: Hardware) -> dict[str, int]:
    """For each model, the most runs in a pack: fewer where full packs would leave cores or GPUs idle."""
    runs = sum(most_runs(space, cell)["search"] for cell in space.cells())
    share = -(-runs // hardware.count)
    sizes = {}
    for model in space.models:
        cost = _COSTS.get(model, _UNKNOWN)
        if hardware.gpu and model in MODELS:
            megabytes = cost.megabytes * max(1, space.batch_size / 128)
            size = max(1, min(_GPU_PACK, share, int((hardware.free_memory >> 20) * 0.8 / megabytes)))
            sizes[model] = size if size < _GPU_STRIDE or size == share else size - size % _GPU_STRIDE
        else:
            sizes[model] = cost.cpu_pack if share >= 2 * cost.cpu_pack else 1
    return sizes


def packs(plan: Plan, needs: Iterable[Need]) -> Iterator[Sequence[Need]]:
    """Group distinct runs of one data set, model and rule.

    Leaving out whole packs, as a resumed launch does, leaves the others as they were.
    """
    kinds: dict[object, list[Need]] = defaultdict(list)
    for need in needs:
        settings = need.trial.settings
        kinds[need.run.stage, need.reported, settings.get("inner_steps")].append(need)
    for alike in kinds.values():
        cell = alike[0].trial.cell
        size = plan.pack_sizes[cell.model] if plan.traits_of(cell).packable else 1
        alike.sort(key=_seed)
        if plan.gpu:
            yield from _chunks(alike, size)
            continue
        # On a CPU only a shared batch pays, and two shapes are all that has to be compiled.
        for _, group in groupby(alike, _seed):
            for chunk in _chunks(list(group), size):
                yield from [chunk] if len(chunk) == size else _chunks(chunk, 1)


def describe(plan: Plan, needs: Sequence[Need]) -> Pack:
    """The pack as the trainer takes it."""
    trial, run, reported = needs[0]
    shared, space = recipe(plan, trial.cell), plan.space
    each = work(plan, trial.cell.dataset, trial.cell.model)
    if plan.gpu:
        compile = each * len(needs) >= _COMPILE_FROM_GPU
    else:
        rule = space.optimizers[trial.cell.optimizer].rule
        labels = [label for label, optimizer in space.optimizers.items() if optimizer.rule == rule]
        compile = (
            each * sum(most_runs(space, trial.cell._replace(optimizer=label))[run.stage] for label in labels)
            >= _COMPILE_FROM
        )
    runs = tuple(description(need.trial.settings, need.run.seed) for need in needs)
    return Pack(shared, runs, compile, reported and space.diagnostics)


def _seed(need: Need) -> int:
    return need.run.seed


def _chunks(needs: Sequence[Need], size: int) -> Iterator[Sequence[Need]]:
    return (needs[start : start + size] for start in range(0, len(needs), size))

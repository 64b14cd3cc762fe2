"""Refusing settings that make no sense for their data, before any training."""

from collections.abc import Iterator

from study.space.domains import extremes_or_choices
from study.space.schema import Cell
from study.store.plan import Plan
from trimsgd.errors import InputError
from trimsgd.settings import SETTINGS
from trimsgd.spec import is_reference
from trimsgd.spelling import suggest


def check(plan: Plan) -> None:
    """Raise an `InputError` for the first such setting."""
    space = plan.space
    for dataset in space.datasets:
        words = [metric.word for metric in plan.facts[dataset].metrics if metric.best]
        if space.objective not in words:
            raise InputError(
                f"objective: {dataset} has no metric `{space.objective}`. {suggest(space.objective, words)}"
            )
        largest, fewest = max(space.batch_sizes()), min(plan.examples[dataset].values())
        if largest > fewest:
            raise InputError(
                f"batch_size: {largest} is more than the {fewest} examples that {dataset} trains on."
            )
        for optimizer in space.optimizers:
            for problem in _problems(plan, Cell(dataset, space.models[0], optimizer)):
                raise InputError(f"{optimizer} on {dataset}: {problem}")


def _problems(plan: Plan, cell: Cell) -> Iterator[str]:
    form = plan.facts[cell.dataset].form
    assert form
    used = {
        name: values
        for name, domain in plan.space.optimizers[cell.optimizer].settings.items()
        if name in SETTINGS and (values := set(extremes_or_choices(domain)) - {SETTINGS[name].default})
    }
    for name in used:
        if (tasks := SETTINGS[name].tasks) and form.task not in tasks:
            yield f"`{name}` applies to {' and '.join(tasks)}, not to {form.task}. Leave it out."
    if "mixup" in used and form.vocabulary:
        yield "`mixup` blends inputs, and tokens cannot be blended. Leave it out."
    if len(form.shape) != 3 and not all(map(is_reference, used.get("augment", ()))):
        yield f"`augment` crops and flips images, and these examples have the shape {[*form.shape]}."
    if "label_smoothing" in used and ("loss" in used or is_reference(plan.space.dataset(cell.dataset).task)):
        yield "`label_smoothing` is part of the built-in cross-entropy, which your own loss replaces."

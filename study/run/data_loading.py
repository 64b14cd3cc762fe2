"""Loading a study's data, and what planning needs to know of it. Only a user's code brings in torch."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from study.run.orders import DataSource, SplitSource
from study.store.folders import data_folder
from study.store.plan import DataFacts
from trimsgd import data
from trimsgd.errors import InputError
from trimsgd.plugins.references import blaming
from trimsgd.spec import Code, Form
from trimsgd.tasks.metrics import METRICS, WRONG_LABELS, untrained_loss

if TYPE_CHECKING:
    from trimsgd.tasks.task import Task


@dataclass(frozen=True)
class Summary:
    """A data set's `facts`, `notes` on how it was read, and each split's checksum and training examples."""

    facts: DataFacts
    notes: tuple[str, ...]
    checksums: dict[str, str]
    examples: dict[str, int]


def summarise(source: DataSource, held_outs: Iterable[data.HeldOut]) -> Summary:
    """Load and check the data set."""
    task = _users_task(source)
    dataset = _load(source, task)
    splits = {held: dataset.split(held) for held in held_outs}
    split = splits["test"]
    metrics = task.described() if task else METRICS[split.task]
    if split.true_y is not None:
        metrics += WRONG_LABELS
    facts = DataFacts(
        form=Form(split.train_x.shape[1:], split.classes, split.task, split.vocabulary),
        metrics=metrics,
        untrained_loss=untrained_loss(split.task, split.classes),
        cautions=dataset.cautions,
    )
    checksums: dict[str, str] = {held: split.checksum for held, split in splits.items()}
    return Summary(
        facts, dataset.notes, checksums, {held: len(split.train_y) for held, split in splits.items()}
    )


def summarise_unread(name: str, held_outs: Iterable[data.HeldOut]) -> Summary:
    """What is known of a built-in set without its files."""
    info = data.info(name)
    facts = DataFacts(
        form=Form(info.shape, info.classes),
        metrics=METRICS["classification"],
        untrained_loss=untrained_loss("classification", info.classes),
    )
    return Summary(
        facts, (), dict.fromkeys(held_outs, name), {held: data.train_size(name, held) for held in held_outs}
    )


def load_split(source: SplitSource) -> "data.Split":
    """The split, if this machine's copy has the content that the study was planned with."""
    split = _load(source.data, _users_task(source.data)).split(source.held_out)
    if split.checksum != source.checksum:
        advice = " Its function must return the same examples at every call." if source.data.function else ""
        raise InputError(
            f"This worker's {source.data.spec.data} differs from the data that the study began with.{advice}"
        )
    return split


def _load(source: DataSource, task: "Task | None") -> "data.Dataset":
    spec = replace(source.spec, task=task.data) if task else source.spec
    if not source.function:
        return data.load(spec, data_folder(source.folder))
    from trimsgd import draws

    function = _imported(source.function)
    draws.seed_torch(0, draws.Purpose.OWN_CODE)
    with blaming(f"Loading the data of {spec.data}"):
        return data.from_torch(function(), spec)


def _users_task(source: DataSource) -> "Task | None":
    if not source.task:
        return None
    from trimsgd.train.pieces import as_task

    task = as_task(_imported(source.task), source.task.reference)
    task.described()  # refuses a `data` that names no task
    return task


def _imported(code: Code) -> Any:
    from trimsgd.plugins.loading import LOADER

    LOADER.forget()  # what loading the data reads is covered by its checksum, and no part of any run's code
    LOADER.begin([code])
    return LOADER.get(code.reference)

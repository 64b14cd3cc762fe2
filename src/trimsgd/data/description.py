"""How a space describes one data set, and which settings go together. Nothing here imports NumPy."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Literal

from trimsgd.data.catalog import NAMES
from trimsgd.spec import is_reference
from trimsgd.spelling import find

Form = Literal["built-in", "function", "folder", "table", "text", "arrays"]

TASKS = ("classification", "regression", "next-token")
CORRUPTIONS = ("symmetric", "pair")
CHOICES = {
    "inputs": ("pixels", "numbers", "tokens"),
    "decimal": ("point", "comma"),
    "dates": ("day-first", "month-first"),
}

_FORM_NAMES: dict[Form, str] = {
    "built-in": "a built-in set of images",
    "function": "a function",
    "folder": "a folder of images",
    "table": "a table",
    "text": "a text",
    "arrays": "an .npz file",
}
_APPLIES_TO: dict[str, tuple[Form, ...]] = {
    **dict.fromkeys(("target", "ignore", "categories", "numbers"), ("table",)),
    **dict.fromkeys(("header", "encoding", "decimal", "dates"), ("table",)),
    "context": ("text",),
    "inputs": ("arrays", "function"),
    "vocabulary": ("arrays", "function"),
    "bits": ("folder",),
    "shifted": ("arrays", "function", "folder"),
}
_TASKS_OF: dict[Form, tuple[str, ...]] = {
    "built-in": ("classification",),
    "folder": ("classification",),
    "table": ("classification", "regression"),
    "text": ("next-token",),
    "arrays": TASKS,
    "function": TASKS,
}


@dataclass(frozen=True)
class DataSpec:
    """`data` is a built-in name, a path, or a reference to a function that returns torch Datasets.

    `task` is a built-in task's name or a reference to a user's own; None leaves it to the form of the data.
    `corruption` is one of `CORRUPTIONS`, or the path of an .npy file of labels.
    """

    data: str = ""
    task: str | None = None
    target: str | tuple[str, ...] = ()
    context: int | None = None
    inputs: str | None = None
    vocabulary: int | None = None
    bits: int | None = None
    shifted: bool = False
    corrupt: float = 0.0
    corruption: str = "symmetric"
    clean_validation: bool = False
    ignore: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    header: bool = True
    encoding: str | None = None
    decimal: str | None = None
    dates: str | None = None

    @property
    def form(self) -> Form:
        """How the data is stored. Only a located description can tell that it is a folder."""
        path = Path(self.data)
        ending = path.suffix.lower()
        if find(self.data, NAMES):
            return "built-in"
        if is_reference(self.data):
            return "function"
        if path.is_absolute() and path.is_dir():
            return "folder"
        if ending == ".npz":
            return "arrays"
        if ending in (".csv", ".tsv") or self.target:
            return "table"
        if ending in (".txt", ".md") or self.context or self.task == "next-token":
            return "text"
        return "arrays"

    @property
    def task_or_default(self) -> str:
        """`task`, or else next-token prediction for a text and classification for all other data."""
        return self.task or _TASKS_OF[self.form][0]

    @property
    def target_columns(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else self.target

    @property
    def label_file(self) -> str | None:
        """The file whose labels replace the training labels, if there is one."""
        return None if self.corruption in CORRUPTIONS else self.corruption

    @property
    def corrupts(self) -> bool:
        """Whether the training labels differ from those that came with the data."""
        return self.corrupt > 0 or self.label_file is not None

    @property
    def has_paths(self) -> bool:
        """Whether anything here names a file or a folder."""
        return bool(self._paths())

    def located(self, folder: str | Path) -> "DataSpec":
        """The same description, with every path made absolute from `folder`."""
        base = Path(folder).absolute()
        found = {key: str(base / Path(path).expanduser()) for key, path in self._paths().items()}
        return replace(
            self,
            data=found.get("data", self.data),
            task=found.get("task", self.task),
            corruption=found.get("corruption", self.corruption),
        )

    def entry(self) -> dict[str, object]:
        """The settings that are not at their default, as a space file writes them."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        if isinstance(self.target, str) and "," in self.target:  # unquoted, it would read as two names
            given["target"] = self.target_columns
        return {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in given.items()
            if value != getattr(DataSpec, key)
        }

    def conflicts(self) -> Iterator[tuple[str, str]]:
        """Each setting of a located description that makes no sense beside the others, and why."""
        form, task = self.form, self.task_or_default
        this = f"{Path(self.data).name} is {_FORM_NAMES[form]}"
        for key in self.entry():
            if key in _APPLIES_TO and form not in _APPLIES_TO[key]:
                fitting = " or ".join(_FORM_NAMES[other] for other in _APPLIES_TO[key])
                yield key, f"this applies only to {fitting}, and {this}. Leave it out."
        if task in TASKS and task not in _TASKS_OF[form]:
            yield "task", f"{this}, which serves for {' or '.join(_TASKS_OF[form])}, not for {task}."
        if task == "classification" and len(self.target_columns) > 1:
            yield "target", "classes come from one column. Name one, or set `task: regression`."
        if task == "next-token" and self.inputs not in (None, "tokens"):
            yield "inputs", "next-token prediction takes tokens. Leave it out."
        if self.vocabulary and self.inputs != "tokens" and task in ("classification", "regression"):
            yield "vocabulary", "this applies only to tokens. Set `inputs: tokens`, or leave it out."
        if task == "regression" and self.corrupts:
            key = "corruption" if self.label_file else "corrupt"
            yield key, "only classes and tokens can be made wrong, and regression has neither. Leave it out."
        if self.label_file and self.corrupt:
            yield "corrupt", "the file in `corruption` already says which labels are wrong. Leave it out."
        roles = dict.fromkeys(self.target_columns, "target")
        for key in ("ignore", "categories", "numbers"):
            for name in getattr(self, key):
                if roles.setdefault(name, key) != key:
                    yield key, f"{name!r} is already under `{roles[name]}`. Name each column once."

    def _paths(self) -> dict[str, str]:
        """The settings that hold a path. That of a reference ends in `:name`."""
        paths = {}
        if ".py:" in self.data or self.form not in ("built-in", "function"):
            paths["data"] = self.data
        if self.task and ".py:" in self.task:
            paths["task"] = self.task
        if self.label_file:
            paths["corruption"] = self.label_file
        return paths

"""From a description to a data set, whichever form the data has."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from trimsgd.data.built_in import load_built_in
from trimsgd.data.corruption import corrupt
from trimsgd.data.description import TASKS, DataSpec
from trimsgd.data.npz import load_npz
from trimsgd.data.splits import Dataset
from trimsgd.data.text import load_text
from trimsgd.errors import InputError


def load(name: str | DataSpec, data_dir: Path) -> Dataset:
    """Read and verify a data set, given by its built-in name, its absolute path or a located description.

    A built-in set is downloaded first if any of its files is missing.
    """
    spec = name if isinstance(name, DataSpec) else DataSpec(name)
    if spec.form == "function":
        raise InputError(f"{spec.data} is a function. Call it, and give what it returns to `from_torch`.")
    _check(spec)
    if Path(spec.data).is_absolute():
        with _blaming(spec.data):
            dataset = _read(spec, Path(data_dir).expanduser())
    else:
        dataset = load_built_in(spec.data, data_dir)
    return _with_corruption(dataset, spec)


def from_torch(parts: Mapping[str, object], spec: DataSpec) -> Dataset:
    """The data set that holds these torch Datasets: `train`, `test` and perhaps `validation`."""
    from trimsgd.data.torch_sets import read_parts  # only this needs PyTorch

    _check(spec)
    try:
        dataset = read_parts(parts, spec)
    except InputError as error:  # any other error comes from the user's code, which the caller reports
        raise InputError(f"{spec.data}: {error}") from None
    return _with_corruption(dataset, spec)


def _check(spec: DataSpec) -> None:
    if spec.task_or_default not in TASKS:
        raise InputError(f"task: data is loaded for {', '.join(TASKS)}, not for {spec.task!r}.")
    for key, problem in spec.conflicts():
        raise InputError(f"{key}: {problem}")


def _read(spec: DataSpec, data_dir: Path) -> Dataset:
    path = Path(spec.data)
    if spec.form == "folder":
        from trimsgd.data.images import load_folder  # only this needs Pillow

        return load_folder(path, data_dir / "decoded", spec)
    if spec.form == "table":
        from trimsgd.data.tables.table import load_table  # only this needs pandas

        return load_table(path, spec)
    if spec.form == "text":
        return load_text(path, spec.context)
    return load_npz(path, spec)


def _with_corruption(dataset: Dataset, spec: DataSpec) -> Dataset:
    if not spec.corrupts:
        return dataset
    with _blaming("corruption"):
        return corrupt(dataset, spec)


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    """Begin every complaint with what it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or source}: {error.strerror}.") from None

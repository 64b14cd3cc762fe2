"""A user's parts, as arrays of inputs and of targets, joined into a data set for a task."""

from dataclasses import replace

import numpy as np

from trimsgd.data import overlap, scales, tokens
from trimsgd.data.array_inputs import check_inputs, read_inputs
from trimsgd.data.array_targets import read_labels, read_quantities
from trimsgd.data.catalog import VALIDATION_STRIDE
from trimsgd.data.description import DataSpec
from trimsgd.data.parts import Parts, describe_classes, number_classes
from trimsgd.data.splits import Dataset, scattered
from trimsgd.errors import InputError


def from_arrays(x: Parts, y: Parts, spec: DataSpec) -> Dataset:
    """The data set that these arrays, as the user gave them, make."""
    for part in x:
        if not (x[part].size and y[part].size):
            raise InputError(f"the {part} part is empty.")
        if len(x[part]) != len(y[part]):
            raise InputError(f"the {part} part has {len(x[part]):,} inputs but {len(y[part]):,} labels.")
    check_inputs(x)
    task = spec.task_or_default
    if task == "next-token":
        return _for_next_token(x, y, spec)
    class_names: tuple[str, ...] = ()
    if task == "regression":
        y = read_quantities(y)
    else:
        y, class_names = number_classes(read_labels(y))
    cautions: list[str] = []
    if spec.inputs == "tokens":
        x = tokens.read_tokens(x, "inputs")
        vocabulary = tokens.vocabulary_size([x], spec.vocabulary)
        note = _describe_tokens(x, vocabulary)
    else:
        x, note, cautions = read_inputs(x, spec)
        vocabulary = 0
    if task == "classification":
        dataset = replace(join(x, y, len(class_names)), class_names=class_names, vocabulary=vocabulary)
        return checked(dataset, [note, describe_classes(class_names)], cautions)
    cut = scattered(_size_to_cut(y), VALIDATION_STRIDE)
    dataset = replace(join(x, y, y["train"].shape[1]), task=task, vocabulary=vocabulary, cut=cut)
    cautions += scales.compare(y, "targets", spec.shifted)
    return checked(dataset, [note, "Its targets are standardised."], cautions)


def join(x: Parts, y: Parts, classes: int) -> Dataset:
    """The data set of parts that are already in their final form."""
    validation = (x["validation"], y["validation"]) if "validation" in x else None
    return Dataset(x["train"], y["train"], x["test"], y["test"], classes, validation)


def checked(dataset: Dataset, notes: list[str], cautions: list[str]) -> Dataset:
    """The data set with its remarks, once its parts have proved to be apart."""
    overlap.check(dataset)
    return dataset.remarking(notes, [*cautions, *overlap.describe(dataset)])


def _for_next_token(x: Parts, y: Parts, spec: DataSpec) -> Dataset:
    """Validation is the end of the training set, since neighbouring rows may be windows that overlap."""
    x, y = tokens.read_tokens(x, "inputs"), tokens.read_tokens(y, "targets")
    tokens.check_next_tokens(x, y)
    vocabulary = tokens.vocabulary_size([x, y], spec.vocabulary)
    size = _size_to_cut(y)
    cut = np.arange(size) >= size - size // VALIDATION_STRIDE
    dataset = replace(join(x, y, vocabulary), task="next-token", vocabulary=vocabulary, cut=cut)
    return checked(dataset, [_describe_tokens(x, vocabulary)], [])


def _size_to_cut(y: Parts) -> int:
    size = len(y["train"])
    if size < VALIDATION_STRIDE and "validation" not in y:
        raise InputError(
            f"it is too small to split. Holding out a validation part takes {VALIDATION_STRIDE} training "
            f"examples, and there are {size}."
        )
    return size


def _describe_tokens(x: Parts, vocabulary: int) -> str:
    return f"Inputs are rows of {x['train'].shape[1]:,} tokens, from a vocabulary of {vocabulary:,}."

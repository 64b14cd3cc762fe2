"""A data set in memory, and its two splits."""

import hashlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from trimsgd.data.catalog import VALIDATION_STRIDE, HeldOut
from trimsgd.data.standardising import Standardiser

if TYPE_CHECKING:
    from trimsgd.data.tables.features import Features, Schema


@dataclass(frozen=True, eq=False)
class Split:
    """What a run trains on and what it is scored on.

    Inputs are [N, C, H, W] images or [N, F] vectors: uint8 pixels that the trainer divides by 255, or float32
    taken as is. If `vocabulary` is not 0, they are int64 tokens below it.

    | `task`         | Targets                      | `classes`             |
    | classification | int64 [N], from 0            | How many there are    |
    | regression     | float32 [N, K], standardised | K                     |
    | next-token     | int64 [N, context]           | The vocabulary's size |

    If labels were corrupted, `true_y` is `train_y` as it was before. `checksum` covers all that can change a
    run's result, and nothing else.
    """

    train_x: np.ndarray
    train_y: np.ndarray
    held_x: np.ndarray
    held_y: np.ndarray
    classes: int
    checksum: str
    task: str = "classification"
    true_y: np.ndarray | None = None
    vocabulary: int = 0
    class_names: tuple[str, ...] = ()
    features: "Features | None" = None
    target_scale: Standardiser | None = None

    def encode(self, rows: Any) -> np.ndarray:
        """A model's inputs for new rows of a table: a DataFrame, or the path of a CSV file."""
        if self.features is None:
            raise ValueError("Only a table's rows are encoded. Give other inputs the form of `train_x`.")
        return self.features.encode(rows)

    def decode(self, outputs: Any) -> np.ndarray:
        """What a model's outputs predict: values in the targets' units, classes as named, or tokens."""
        outputs = np.asarray(outputs)
        if self.target_scale:
            return self.target_scale.restore(outputs.reshape(len(outputs), self.classes))
        best = outputs.argmax(axis=-1)
        return np.array(self.class_names)[best] if self.class_names else best


@dataclass(frozen=True, eq=False)
class Dataset:
    """A training set and a test set, as `Split` describes them but for what a split fits to its own training
    examples: regression targets are in their own units, and with a `schema` the inputs are a table's cells.

    A set's own `validation` inputs and targets are never trained on. Without them, validation is cut from the
    training set: the examples that `cut` marks, or else every sixth of each class.

    `corrupted_y` replaces `train_y` in training. `class_names` has each label as it was given, `notes` say
    how the data was read. `cautions` are those notes that a reader of the results should see too.
    """

    train_x: np.ndarray
    train_y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    classes: int
    validation: tuple[np.ndarray, np.ndarray] | None = None
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()
    task: str = "classification"
    vocabulary: int = 0
    cut: np.ndarray | None = None
    schema: "Schema | None" = None
    corrupted_y: np.ndarray | None = None
    clean_validation: bool = False

    def split(self, held_out: HeldOut) -> Split:
        """Hold out the test set, or the validation part with the test set left out entirely."""
        trained, held_x, held_y = self._divide(held_out)
        train_x, train_y, true_y = self.train_x[trained], self.train_y[trained], None
        if self.corrupted_y is not None:
            train_y, true_y = self.corrupted_y[trained], train_y
        features = target_scale = None
        if self.schema:
            features = self.schema.fit(train_x)
            train_x, held_x = features.of_cells(train_x), features.of_cells(held_x)
        if self.task == "regression":
            target_scale = Standardiser.fit(train_y)
            train_y, held_y = target_scale.apply(train_y), target_scale.apply(held_y)
        arrays = (train_x, train_y, held_x, held_y)
        return Split(
            *arrays,
            classes=self.classes,
            checksum=self._checksum(arrays if true_y is None else (*arrays, true_y)),
            task=self.task,
            true_y=true_y,
            vocabulary=self.vocabulary,
            class_names=self.class_names,
            features=features,
            target_scale=target_scale,
        )

    def remarking(self, notes: list[str], cautions: list[str]) -> "Dataset":
        """The same data, with more notes and cautions."""
        return replace(self, notes=(*self.notes, *notes, *cautions), cautions=(*self.cautions, *cautions))

    def validation_cut(self) -> np.ndarray:
        """Which training examples are held out for validation, if the set has no such part of its own."""
        return every_nth(self.train_y, VALIDATION_STRIDE) if self.cut is None else self.cut

    def _divide(self, held_out: HeldOut) -> tuple[slice | np.ndarray, np.ndarray, np.ndarray]:
        """The training examples that are trained on, and the inputs and targets that are held out."""
        if held_out == "test":
            return slice(None), self.test_x, self.test_y
        if held_out != "validation":
            raise ValueError(f"held_out must be 'validation' or 'test', not {held_out!r}")
        if self.validation:
            return slice(None), *self.validation
        cut = self.validation_cut()
        labels = self.train_y if self.corrupted_y is None or self.clean_validation else self.corrupted_y
        return ~cut, self.train_x[cut], labels[cut]

    def _checksum(self, arrays: tuple[np.ndarray, ...]) -> str:
        """The targets' type and shape tell the task, so that needs no mention."""
        digest = hashlib.sha256(str(self.classes).encode())
        for array in arrays:
            digest.update(f"{array.dtype.name}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)
        if self.vocabulary:
            digest.update(f"vocabulary {self.vocabulary}".encode())
        return digest.hexdigest()[:32]


def every_nth(labels: np.ndarray, stride: int) -> np.ndarray:
    """Mark every `stride`-th example, counting class by class."""
    marked = np.zeros(len(labels), bool)
    marked[np.argsort(labels, kind="stable")[stride - 1 :: stride]] = True
    return marked


def hold_out(
    x: np.ndarray, y: np.ndarray, stride: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Set aside every `stride`-th example, counting class by class: the rest, then those set aside."""
    held = every_nth(y, stride)
    return x[~held], y[~held], x[held], y[held]


def scattered(count: int, stride: int) -> np.ndarray:
    """Mark one in `stride` of `count` examples, by a fixed shuffle that no period in their order can match.

    NumPy promises that `RandomState` draws the same numbers in every version.
    """
    return np.random.RandomState(stride).permutation(count) < count // stride

"""Noticing that one part of a data set was scaled or standardised, and another was not."""

import numpy as np

from trimsgd.data.parts import Parts, describe_values
from trimsgd.errors import InputError

REFUSED_RATIO = 8
CAUTIONED_RATIO = 2
"""By how much the size of a typical example may differ between training and another part."""
ENOUGH_EXAMPLES = 20
"""Fewer show only the grossest difference."""

_SAMPLED_VALUES = 2**22


def compare(parts: Parts, what: str, shifted: bool) -> list[str]:
    """Refuse a part whose `what` (inputs or targets) are on another scale than in training, and return a
    sentence for each that differs less, or that is `shifted` on purpose."""
    train = _sample(parts["train"])
    cautions = []
    for name in [name for name in parts if name != "train"]:
        held = _sample(parts[name])
        enough = min(len(train), len(held)) >= ENOUGH_EXAMPLES
        ratio = _ratio_of_sizes(train, held)
        one_sided = _only_one_is_centred(train, held) or _only_one_is_standardised(train, held)
        if ratio > 4 * REFUSED_RATIO or (enough and (ratio > REFUSED_RATIO or one_sided)):
            mismatch = describe_mismatch(name, what, parts[name], parts["train"])
        elif enough and parts[name].ndim == 2 and (column := _column_apart(train, held)) is not None:
            in_column = f"{what} in column {column}"
            mismatch = describe_mismatch(name, in_column, parts[name][:, column], parts["train"][:, column])
        else:
            mismatch = None
        if mismatch and not shifted:
            raise InputError(
                f"{mismatch} Scale all parts alike, with the same constants. "
                "If they differ on purpose, set `shifted: true`."
            )
        if mismatch:
            cautions.append(f"As `shifted` allows, {mismatch}")
        elif enough and ratio > CAUTIONED_RATIO:
            cautions.append(
                f"Its {name} {what} ({describe_values(parts[name])}) typically differ in size by a factor of "
                f"{ratio:.1f} from the training {what} ({describe_values(parts['train'])})."
            )
    return cautions


def describe_mismatch(name: str, what: str, held: np.ndarray, train: np.ndarray) -> str:
    """The sentence that gives both scales."""
    return (
        f"the {name} {what} ({describe_values(held)}) are not on the scale of the training {what} "
        f"({describe_values(train)})."
    )


def _sample(x: np.ndarray) -> np.ndarray:
    """Evenly spaced examples, a row each."""
    count = max(ENOUGH_EXAMPLES, _SAMPLED_VALUES // x[0].size)
    chosen = x[:: max(1, len(x) // count)]
    return chosen.reshape(len(chosen), -1).astype(np.float32)


def _ratio_of_sizes(train: np.ndarray, held: np.ndarray) -> float:
    """Of each part's median peak, which outliers do not move. It is 1 if the peaks' spread explains it."""
    peaks = [np.abs(x).max(axis=1) for x in (train, held)]
    peaks = [peak[peak > 0].astype(float) for peak in peaks]
    if not all(map(len, peaks)):
        return 1.0
    smaller, larger = sorted(peaks, key=lambda peak: float(np.median(peak)))
    if np.quantile(smaller, 0.75) >= np.quantile(larger, 0.25):
        return 1.0
    return float(np.median(larger) / np.median(smaller))


def _only_one_is_centred(train: np.ndarray, held: np.ndarray) -> bool:
    """Subtracting a mean makes many values negative. With few columns, an intended shift could do so too."""
    fewer, more = sorted(float(np.mean(x < 0)) for x in (train, held))
    return train.shape[1] >= 4 and fewer == 0 and more > 0.25


def _only_one_is_standardised(train: np.ndarray, held: np.ndarray) -> bool:
    """Whether one part has mean 0 and deviation 1 in every column, and the other is far from that in most."""
    moments = [(np.abs(x.mean(axis=0, dtype=float)), x.std(axis=0, dtype=float)) for x in (train, held)]
    for (mean, deviation), (other_mean, other_deviation) in (moments, moments[::-1]):
        standardised = (mean < 0.02).all() and (np.abs(deviation - 1) < 0.03).all()
        narrow = (other_deviation > 0.01) & (other_deviation < 1 / 3)
        if standardised and np.mean((other_mean > 1.5) | (other_deviation > 3) | narrow) > 0.5:
            return True
    return False


def _column_apart(train: np.ndarray, held: np.ndarray) -> int | None:
    """The first column that varies in both parts, and whose usual sizes in them are far apart."""
    (train_low, train_high), (held_low, held_high) = (
        np.quantile(np.abs(x), (0.25, 0.9), axis=0) for x in (train, held)
    )
    varies = (train_low < train_high) & (held_low < held_high)
    apart = (held_low > REFUSED_RATIO * train_high) | (train_low > REFUSED_RATIO * held_high)
    return int(np.argmax(varies & apart)) if (varies & apart).any() else None

"""A text file as windows of bytes, for next-token prediction."""

from pathlib import Path

import numpy as np

from trimsgd.data.overlap import STRAY_COUNT, STRAY_SHARE
from trimsgd.data.parts import check_file_size
from trimsgd.data.splits import Dataset
from trimsgd.errors import InputError

MAX_BYTES = 64 * 2**20
DEFAULT_CONTEXT = 64
HELD_STRIDE = 10
"""The last part in this many is the test set, and the one before it is held out for validation."""
BYTE_VALUES = 256

_PASSAGE = 256
_PASSAGES = 50
"""So many passages of that many bytes are sought in the text before them."""
_REFRAIN = 5
"""A passage that occurs more often is how this text goes, not a copy."""


def load_text(path: Path, context: int | None) -> Dataset:
    """Three contiguous parts, each cut into windows that do not overlap. A target is the next byte."""
    check_file_size(path, MAX_BYTES)
    text, context = path.read_bytes(), context or DEFAULT_CONTEXT
    held = len(text) // HELD_STRIDE
    if held <= context:
        raise InputError(
            f"it has {len(text):,} bytes, but with a `context` of {context:,} its three parts take at least "
            f"{HELD_STRIDE * (context + 1):,}. Use a longer text or a shorter `context`."
        )
    training, validation, test = text[: -2 * held], text[-2 * held : -held], text[-held:]
    cautions = [*_overlap("validation", validation, training), *_overlap("test", test, text[:-held])]
    (train_x, train_y), (cut_x, cut_y), (test_x, test_y) = (
        _windows(part, context) for part in (training, validation, test)
    )
    dataset = Dataset(
        np.concatenate([train_x, cut_x], dtype=np.int64),
        np.concatenate([train_y, cut_y], dtype=np.int64),
        test_x.astype(np.int64),
        test_y.astype(np.int64),
        classes=BYTE_VALUES,
        task="next-token",
        vocabulary=BYTE_VALUES,
        cut=np.repeat([False, True], [len(train_x), len(cut_x)]),
    )
    note = (
        f"Its {len(text):,} bytes make windows of {context:,}: {len(train_x):,} for training, "
        f"then {len(cut_x):,} for validation and {len(test_x):,} for the test."
    )
    return dataset.remarking([note], cautions)


def _windows(part: bytes, context: int) -> tuple[np.ndarray, np.ndarray]:
    tokens = np.frombuffer(part, np.uint8)
    end = (len(tokens) - 1) // context * context
    return tokens[:end].reshape(-1, context), tokens[1 : end + 1].reshape(-1, context)


def _overlap(name: str, held: bytes, before: bytes) -> list[str]:
    """Copied text rarely falls on the same windows, so passages are sought at every offset."""
    starts = range(0, len(held) - _PASSAGE + 1, max(_PASSAGE, len(held) // _PASSAGES))
    passages = [held[start : start + _PASSAGE] for start in starts]
    counts = [before.count(passage) for passage in passages]
    found = f"{np.count_nonzero(counts)} of {len(counts)} passages from its {name} part also occur earlier"
    copies = sum(0 < count <= _REFRAIN for count in counts)
    if copies > max(STRAY_COUNT, STRAY_SHARE * len(counts)) and 2 * copies > np.count_nonzero(counts):
        raise InputError(
            f"its parts overlap: {found}, where they would be trained on. Remove the repeated text."
        )
    return [f"{found} in the text."] if any(counts) else []

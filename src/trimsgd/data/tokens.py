"""A user's arrays of token ids."""

import numpy as np

from trimsgd.data.parts import Parts, are_whole, check_size, describe_values
from trimsgd.errors import InputError

MAX_VOCABULARY = 2**24


def read_tokens(given: Parts, what: str) -> Parts:
    """[N, T] int64. `what` is inputs or targets."""
    check_size(8 * sum(array.size for array in given.values()))
    for part, array in given.items():
        if array.dtype.kind not in "buif" or array.ndim > 2:
            raise InputError(
                f"the {part} {what} are {array.dtype} of shape {array.shape}, not rows of tokens."
            )
        if not are_whole(array) or float(array.min()) < 0 or float(array.max()) >= MAX_VOCABULARY:
            raise InputError(
                f"the {part} {what} are {describe_values(array)}, "
                f"but tokens are whole numbers from 0 to {MAX_VOCABULARY - 1:,}."
            )
    return {
        part: np.ascontiguousarray(array.reshape(len(array), -1), np.int64) for part, array in given.items()
    }


def check_next_tokens(x: Parts, y: Parts) -> None:
    """Refuse targets that do not hold a next token for each position."""
    for part in x:
        if x[part].shape != y[part].shape:
            raise InputError(
                f"the {part} inputs have shape {x[part].shape} and the targets {y[part].shape}, but each "
                "position needs its next token. For one label a row, set `task: classification`."
            )
        if np.array_equal(x[part], y[part]):
            raise InputError(
                f"the {part} targets equal the inputs. Shift them, so that each is the next token."
            )


def vocabulary_size(sides: list[Parts], stated: int | None) -> int:
    """As `stated`, or else one more than the largest training token."""
    largest = {part: max(int(side[part].max()) for side in sides) for part in sides[0]}
    size = stated or largest["train"] + 1
    part = max(largest, key=largest.__getitem__)
    if largest[part] >= size:
        source = "`vocabulary` allows" if stated else "training has"
        raise InputError(
            f"the {part} part has the token {largest[part]}, but {source} none above {size - 1}. "
            f"Set `vocabulary` to the number of tokens, at least {largest[part] + 1}."
        )
    if not 2 <= size <= MAX_VOCABULARY:
        raise InputError(f"a vocabulary has from 2 to {MAX_VOCABULARY:,} tokens, not {size:,}.")
    return size

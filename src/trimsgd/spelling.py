"""Matching a name as someone typed it to the names that exist."""

from collections.abc import Collection
from difflib import get_close_matches
from unicodedata import normalize

# As the paper prints them. Case counts here: PyTorch's ASGD is another method than the paper's aSGD.
_PAPER_NAMES = {"EMNIST": "emnist-letters", "RMS": "rmsprop", "eSGD": "entropy-sgd", "aSGD": "acc-sgd"}
_SEPARATORS = str.maketrans("", "", "-_‐‑–")


def _bare(name: str) -> str:
    return "".join(normalize("NFKC", name).casefold().translate(_SEPARATORS).split())


def find(typed: str, names: Collection[str]) -> str | None:
    """The name that differs from `typed` at most in case, hyphens, underscores and spaces, if any."""
    if typed in names:
        return typed
    return {_bare(name): name for name in names}.get(_bare(_PAPER_NAMES.get(typed, typed)))


def suggest(typed: str, names: Collection[str]) -> str:
    """Sentences that offer the closest name, if one is close, and list them all."""
    spellings = {_bare(name): name for name in names}
    wanted = _bare(typed[:100])
    close = [name for name in spellings if name.startswith(wanted)] or get_close_matches(
        wanted, spellings, n=1
    )
    guess = f"Did you mean `{spellings[close[0]]}`? " if close and wanted else ""
    return f"{guess}Choose from: {', '.join(names)}."

"""Matching a name as someone typed it to the names that exist."""

from collections.abc import Collection
from difflib import get_close_matches


def _bare(name: str) -> str:
    return "".join(name.casefold().translate(str.maketrans("-_‐‑–", "     ")).split())


def find(typed: str, names: Collection[str]) -> str | None:
    """The name that differs from `typed` at most in case, hyphens, underscores and spaces."""
    if typed in names:
        return typed
    return {_bare(name): name for name in names}.get(_bare(typed))


def suggest(typed: str, names: Collection[str]) -> str:
    """Sentences that offer the closest name, if one is close, and list them all."""
    spellings = {_bare(name): name for name in names}
    wanted = _bare(typed[:100])
    close = get_close_matches(wanted, spellings, n=1) or [name for name in spellings if wanted in name]
    guess = f"Did you mean `{spellings[close[0]]}`? " if close and wanted else ""
    return f"{guess}Choose from: {', '.join(names)}."

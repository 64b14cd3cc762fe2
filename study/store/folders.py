"""Where things go that belong to no study."""

from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """The user's cache for this package."""
    return platformdirs.user_cache_path("trimsgd")


def data_folder(given: Path | None) -> Path:
    """The folder of `--data-dir`, by default in the user's cache."""
    return given or cache_folder() / "data"

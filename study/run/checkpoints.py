"""The state of packs in training, kept on disk about once a minute."""

import time
from collections.abc import Iterable
from pathlib import Path

from study.store.files import read_archive, replacing
from study.store.trials import fingerprint

_SECONDS = 40
_SUFFIX = ".trimsgd.npz"  # other tools, too, keep files in a folder called `checkpoints`


class Checkpoint:
    """The latest state of the pack with these runs: `content` is None until it has trained."""

    def __init__(self, root: Path, study: str, keys: Iterable[str]) -> None:
        self._path = _folder(root, study) / f"{fingerprint(*keys)}{_SUFFIX}"
        self._written = time.monotonic()
        self._saved = self.content = read_archive(self._path)

    def update(self, content: bytes) -> None:
        """Go on from `content`, and write it if the file has grown old."""
        self.content = content
        if time.monotonic() - self._written >= _SECONDS:
            self.save()

    def save(self) -> None:
        """Write the latest state now."""
        if self.content and self.content is not self._saved:
            with replacing(self._path) as file:
                file.write(self.content)
            self._written, self._saved = time.monotonic(), self.content

    def discard(self) -> None:
        """The pack's runs are in the ledger."""
        self._path.unlink(missing_ok=True)


def clear(root: Path, study: str) -> None:
    """Remove what earlier launches left of packs that the finished study no longer has."""
    for path in _folder(root, study).glob(f"*{_SUFFIX}"):
        path.unlink()


def _folder(root: Path, study: str) -> Path:
    return root / "checkpoints" / study

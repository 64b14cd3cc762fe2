"""What a study keeps only until it has ended: the state of its packs, and the weights of possible winners."""

import time
from collections.abc import Iterable
from pathlib import Path

from study.store.files import read_archive, replacing
from study.store.ledger import Ledger
from trimsgd.spec import fingerprint

_SECONDS = 40
_SUFFIX = ".trimsgd.pt"  # other tools, too, keep files in a folder called `checkpoints`


class Checkpoint:
    """The latest state of the pack with these runs on that route: `content` is None until it has trained.

    Only the end of that very pack removes it, so a launch with other settings costs an interrupted one
    nothing.
    """

    def __init__(self, root: Path, study: str, route: str, keys: Iterable[str]) -> None:
        self._path = _folder(root, study) / f"{fingerprint(route, *keys)}{_SUFFIX}"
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


class Candidates:
    """Where test data selects, any search run may turn out to be a winner's, so its weights wait here."""

    def __init__(self, root: Path, study: str) -> None:
        self._folder = _folder(root, study)

    def add(self, key: str, weights: bytes) -> None:
        """Keep a run's weights until its cell is decided."""
        with replacing(self._path(key)) as file:
            file.write(weights)

    def promote(self, key: str, ledger: Ledger) -> None:
        """Move a winner's weights into the ledger, if they are here."""
        if self._path(key).exists():
            ledger.add_weights(key, self._path(key).read_bytes())
            self.discard(key)

    def discard(self, key: str) -> None:
        """The run has lost."""
        self._path(key).unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.trimsgd.safetensors"


def _folder(root: Path, study: str) -> Path:
    return root / "checkpoints" / study

"""What a study keeps only until it has ended: the state of its packs, and the weights of possible winners."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from study.store.files import read_archive, replacing
from study.store.ledger import Ledger
from trimsgd.spec import fingerprint

_SUFFIX = ".trimsgd.pt"  # other tools, too, keep files in a folder called `checkpoints`


class Checkpoints:
    """A study's checkpoints. A thread writes them, as a GPU's takes seconds."""

    def __init__(self, root: Path, study: str) -> None:
        self.folder = _folder(root, study)
        self.writer = ThreadPoolExecutor(1)

    def close(self) -> None:
        """Wait until all are written."""
        self.writer.shutdown()


class Checkpoint:
    """The latest state of the pack with these runs on that route.

    Only the end of those very runs removes it, so a launch with other settings costs an interrupted one
    nothing.
    """

    def __init__(self, store: Checkpoints, route: str, keys: Sequence[str]) -> None:
        self._store, self._route, self._keys = store, route, keys
        self._path = store.folder / f"{fingerprint(route, *keys)}{_SUFFIX}"
        self._writing: Future[None] | None = None
        self._whole: Checkpoint | None = None  # that of the pack that this one is a part of
        self._unfinished_parts = 0

    def part(self, keys: Sequence[str]) -> "Checkpoint":
        """That of some neighbouring runs, which go on from this one until they have their own."""
        part = Checkpoint(self._store, self._route, keys)
        part._whole = self
        self._unfinished_parts += 1
        return part

    def load(self) -> tuple[bytes | None, range | None]:
        """The content, if there is any, and the places of the runs in it if it is a larger pack's."""
        holder: Checkpoint | None = self
        while holder:
            holder._wait()
            if content := read_archive(holder._path):
                start = holder._keys.index(self._keys[0])
                return content, None if holder is self else range(start, start + len(self._keys))
            holder = holder._whole
        return None, None

    def save(self, content: bytes) -> None:
        """Start to write it. If that fails, the next call of any method raises."""
        self._wait()
        self._writing = self._store.writer.submit(self._write, content)

    def discard(self) -> None:
        """The pack's runs are in the ledger."""
        self._wait()
        self._path.unlink(missing_ok=True)
        if self._whole:
            self._whole._unfinished_parts -= 1
            if not self._whole._unfinished_parts:
                self._whole.discard()

    def _write(self, content: bytes) -> None:
        with replacing(self._path) as file:
            file.write(content)

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()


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

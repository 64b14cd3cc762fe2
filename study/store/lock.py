"""One writer at a time in a results folder."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from study.store.files import PARTIAL
from trimsgd.errors import Failure, InputError


@contextmanager
def writing(root: Path, purpose: str) -> Iterator[None]:
    """Hold the lock on `root`. The system releases it when this process ends, however it ends."""
    try:
        root.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot keep results in {root}: {error.strerror}.") from None
    lock, note = FileLock(root / "study.lock"), root / "study.lock.holder"
    try:
        lock.acquire(timeout=1)
    except Timeout:
        holder = note.read_text(encoding="utf-8") if note.exists() else "another process"
        raise Failure(f"{root} is in use by {holder}. Wait for it to end, or give another --root.") from None
    try:
        who = f"process {os.getpid()} of user {os.environ.get('USER', os.getuid())} on {socket.gethostname()}"
        note.write_text(f"{purpose}, {who}, since {time.strftime('%Y-%m-%d %H:%M')}", encoding="utf-8")
        for folder in ("ledger", "checkpoints"):
            for leftover in (root / folder).rglob(f"*{PARTIAL}"):
                leftover.unlink()
        yield
    finally:
        note.unlink(missing_ok=True)
        lock.release()

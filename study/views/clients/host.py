"""The client process: `python -m study.views.clients.host PARENT MLFLOW_PIPE OPTUNA_PIPE`."""

import gc
import os
import re
import sys
import threading
import time
from contextlib import nullcontext
from multiprocessing.connection import Connection
from typing import Any

from study.views.addresses import Address
from study.views.clients.sqlite_file import SqliteFile
from study.views.process import StoreError

_BUSY = re.compile(r"database is locked|too many (429|503) error|error code (429|503)")


class _Session:
    """Answers the calls for one library. Those that are not its own methods go to the connected store."""

    def __init__(self, connection: Connection, kind: Any) -> None:
        self._connection, self._kind = connection, kind
        self._file: SqliteFile | None = None
        self._store: Any = None

    def serve(self) -> None:
        while True:
            method, arguments = self._connection.recv()
            try:
                answer = ("result", self._answer(method, arguments))
            except Exception as error:
                answer = ("error", error if isinstance(error, StoreError) else _described(error))
            self._connection.send(answer)

    def _answer(self, method: str, arguments: tuple) -> Any:
        if method == "connect":
            return self._connect(*arguments)
        if method == "upgrade":
            return SqliteFile(arguments[0], self._say).prepare(may_rebuild=False)
        if self._store is None:
            raise StoreError("the process that writes it was started anew")
        with self._file.watched() if self._file else nullcontext():
            result = getattr(self._store, method)(*arguments)
        if method == "close" and self._file:
            self._file.note_soundness()
        return result

    def _connect(self, address: Address) -> None:
        if self._file is None or self._file.address != address:
            self._file = SqliteFile(address, self._say) if address.file else None
        if self._file:
            self._file.prepare(may_rebuild=address.url is None)
        url = self._file.url if self._file else str(address.url)
        with self._file.watched() if self._file else nullcontext():
            self._store = self._kind(url, address, lambda: self._say(""))

    def _say(self, message: str) -> None:
        self._connection.send(("message", message))


def _described(error: BaseException) -> StoreError:
    """The error on one line, without the statement that SQLAlchemy adds."""
    cause = getattr(error, "orig", None) or getattr(error.__cause__, "orig", None) or error
    message = " ".join(str(cause).split()) or type(cause).__name__
    return StoreError(message, busy=bool(_BUSY.search(message)))


def main(parent: int, *descriptors: int) -> None:
    """Serve MLflow's pipe and Optuna's, given in that order, until the parent has ended."""
    gc.set_threshold(100_000)  # importing MLflow would otherwise spend a fifth of its time on collections
    # Both libraries import these on first use, which two threads cannot safely do at once.
    import alembic.command  # noqa: F401
    import sqlalchemy.orm  # noqa: F401

    from study.views.clients.mlflow_store import MlflowStore
    from study.views.clients.optuna_store import OptunaStore

    for descriptor, kind in zip(descriptors, (MlflowStore, OptunaStore), strict=True):
        threading.Thread(target=_Session(Connection(descriptor), kind).serve, daemon=True).start()
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Empty databases, as the installed MLflow and Optuna create them.

Creating MLflow's takes seconds, nearly all of it imports. So a child process does it, away from the results
folder, and the user's cache keeps the outcome for each version of the library.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

from study.store.files import replacing

QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "PYTHONSAFEPATH": "1"}
"""The environment of every child process that runs either library."""


def blank_database(library: str, pulse: Callable[[], None]) -> bytes:
    """The bytes of an empty SQLite store of `mlflow` or `optuna`. `pulse` may raise to end the wait."""
    cached = user_cache_path("trimsgd") / "stores" / f"{library}-{version(library)}"
    with suppress(OSError):
        kept = cached.read_bytes()
        if hashlib.sha256(kept[32:]).digest() == kept[:32]:
            return kept[32:]
    content = _from_child(library, pulse)
    with suppress(OSError), replacing(cached) as file:
        file.write(hashlib.sha256(content).digest() + content)
    return content


def _from_child(library: str, pulse: Callable[[], None]) -> bytes:
    command = [sys.executable, __file__, library]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, env=os.environ | QUIET) as child:
        try:
            while child.returncode is None:
                pulse()
                with suppress(subprocess.TimeoutExpired):
                    content, errors = child.communicate(timeout=0.1)
        finally:
            child.kill()
    if child.returncode:
        raise RuntimeError(f"{library} could not create a database: {errors.decode(errors='replace')[-300:]}")
    return content


def _create(library: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "blank.db"
        if library == "mlflow":
            from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

            SqlAlchemyStore(f"sqlite:///{path}", "mlflow-artifacts:/").engine.dispose()
        else:
            import optuna

            optuna.storages.RDBStorage(f"sqlite:///{path}").engine.dispose()
        return path.read_bytes()


if __name__ == "__main__":
    sys.stdout.buffer.write(_create(sys.argv[1]))

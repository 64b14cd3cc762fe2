"""The life of `mlflow.db` and `optuna.db`: created whole, checked, and set aside when damaged.

They stay in SQLite's rollback-journal mode, since write-ahead logging is unsafe on network file systems.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path

from filelock import FileLock

from study.store.files import PARTIAL, replacing, write_text
from study.views.blank import blank_database

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class UnusableStore(Exception):
    """A sound database that the installed library did not make. It is left as it is."""


def sqlite_code(error: BaseException) -> int:
    """SQLite's primary result code behind an error of its own or of SQLAlchemy; 0 for any other."""
    return getattr(getattr(error, "orig", error), "sqlite_errorcode", 0) & 0xFF


class StoreFile:
    """The database of one library under a results folder.

    A full check reads the whole file, so it is skipped while the file's size and time of change are those
    that were noted, under `views/`, when it was last known to be sound.
    """

    def __init__(
        self,
        root: Path,
        library: str,
        warn: Callable[[str], None] = print,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        self.path = root.absolute() / f"{library}.db"
        self._library = f"{library} {version(library)}"
        self._note = root / "views" / f"{library}.checked"
        self._warn, self._pulse = warn, pulse
        self._sound: str | None = None
        self._damaged = False

    def connect(self) -> sqlite3.Connection:
        """A new connection. It never creates the file."""
        return sqlite3.connect(f"{self.path.as_uri()}?mode=rw", uri=True, timeout=3)

    def prepare(self) -> None:
        """Make sure that a sound database is there."""
        self._note.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._note.with_suffix(".lock")):
            if self._sound is None and self._note.exists():
                self._sound = self._note.read_text(errors="replace")
            if self._damaged or not self.untouched():
                if self.path.exists() and (self._damaged or not self.check()):
                    aside = self._set_aside()
                    self._warn(f"{self.path} is damaged. It is kept as {aside.name} and is being rebuilt.")
                if not self.path.exists():
                    self._create()
                self._sound, self._damaged = self._stamp(), False

    def untouched(self) -> bool:
        """Whether the file is known to be sound: nothing else has changed it since it was checked."""
        return self.path.exists() and self._stamp() == self._sound

    def check(self, thorough: bool = True) -> bool:
        """Whether the file is undamaged. Raises `UnusableStore` if it is another program's or version's."""
        with closing(sqlite3.connect(":memory:")) as blank:
            blank.deserialize(self._blank())
            wanted_tables, wanted_revision = _schema(blank)
        try:
            with closing(self.connect()) as db:
                db.set_progress_handler(self._interrupted, 100_000)
                if thorough and db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                    return False
                tables, revision = _schema(db)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if isinstance(error, UnicodeDecodeError) or sqlite_code(error) in (
                *_DAMAGE,
                sqlite3.SQLITE_ERROR,
            ):
                return False
            raise
        if tables and revision != wanted_revision:
            raise UnusableStore(
                f"{self.path} was not made by {self._library} and is left as it is. Upgrade it with that "
                "library's own command, move it away to have it rebuilt, or choose another --root"
            )
        return tables >= wanted_tables

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Wrap each use of the file, so that its own writes and any damage that it meets are noted."""
        untouched = self.untouched()
        try:
            yield
        except Exception as error:
            self._damaged = sqlite_code(error) in _DAMAGE
            raise
        finally:
            self._sound = self._stamp() if untouched and not self._damaged and self.path.exists() else ""

    def close(self) -> None:
        """Spare the next launch a full check, if the file is known to be sound."""
        with suppress(OSError):
            if not self.untouched():
                self._note.unlink(missing_ok=True)
            elif not self._note.exists() or self._note.read_text(errors="replace") != self._stamp():
                write_text(self._note, self._stamp())

    def _interrupted(self) -> bool:
        self._pulse()  # SQLite ends the statement if this raises
        return False

    def _stamp(self) -> str:
        status = self.path.stat()
        return f"{self._library} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def _blank(self) -> bytes:
        return blank_database(self.path.stem, self._pulse)

    def _create(self) -> None:
        content = self._blank()
        self._set_aside()  # a journal that has outlived its database would be played back into the new one
        for scratch in self.path.parent.glob(f"{self.path.name}.*{PARTIAL}"):
            scratch.unlink()
        with replacing(self.path) as file:
            file.write(content)

    def _set_aside(self) -> Path:
        names = (f"{self.path}.damaged-{time.strftime('%Y%m%d')}-{number}" for number in count(1))
        aside = next(Path(name) for name in names if not Path(name).exists())
        for suffix in ("", "-journal", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{self.path}{suffix}").rename(f"{aside}{suffix}")
        return aside


def _schema(db: sqlite3.Connection) -> tuple[set[str], list[str]]:
    """The database's tables, and the revision of its layout."""
    tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    rows = db.execute("SELECT version_num FROM alembic_version") if "alembic_version" in tables else ()
    return tables, [revision for (revision,) in rows]

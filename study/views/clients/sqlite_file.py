"""The life of `mlflow.db` and `optuna.db`: created whole, upgraded after a backup, set aside when damaged.

They stay in SQLite's rollback-journal mode, since write-ahead logging is unsafe on network file systems.
"""

import hashlib
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path

import sqlalchemy
from filelock import FileLock

from study.store.files import PARTIAL, replacing, write_text
from study.store.folders import cache_folder
from study.views.addresses import TITLES, Address, Library
from study.views.process import StoreError

_MIGRATING = threading.Lock()  # Alembic keeps the migration under way in a global
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_RECYCLE_SECONDS = 1.1  # a little more than MLFLOW_SQLALCHEMYSTORE_POOL_RECYCLE
_inodes_in_use: dict[Path, int] = {}


class SqliteFile:
    """The database of one library.

    A full check reads the whole file, so it is skipped while the file's size and time of change are those
    that were noted, under `views/`, when it was last known to be sound.
    """

    def __init__(self, address: Address, warn: Callable[[str], None]) -> None:
        assert address.file is not None
        self.address, self.url = address, _url(address.file)
        self._path, self._library, self._warn = address.file, address.library, warn
        self._release = f"{TITLES[address.library]} {version(address.library)}"
        self._note = address.root / "views" / f"{address.library}.checked"
        self._sound_stamp = self._note.read_text(errors="replace") if self._note.exists() else ""

    def prepare(self, may_rebuild: bool) -> None:
        """Make sure that a sound database of the installed library's layout is there."""
        self._note.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._note.with_suffix(".lock")):
            if not self._is_known_sound():
                for scratch in self._path.parent.glob(f"{self._path.name}.*{PARTIAL}*"):
                    scratch.unlink()
                self._mend(may_rebuild)
                self._sound_stamp = self._stamp()
        inode = self._path.stat().st_ino
        if _inodes_in_use.setdefault(self._path, inode) != inode:
            _inodes_in_use[self._path] = inode
            time.sleep(_RECYCLE_SECONDS)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Wrap each use of the file: it stays known as sound unless that fails or somebody else writes."""
        was_sound, self._sound_stamp = self._is_known_sound(), ""
        yield
        if was_sound:
            self._sound_stamp = self._stamp()

    def note_soundness(self) -> None:
        """Spare the next launch a full check, if the file is known to be sound."""
        with suppress(OSError):
            write_text(self._note, self._sound_stamp)

    def _is_known_sound(self) -> bool:
        return self._path.exists() and self._stamp() == self._sound_stamp

    def _stamp(self) -> str:
        status = self._path.stat()
        return f"{self._release} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def _mend(self, may_rebuild: bool) -> None:
        empty = _empty_database(self._library)
        if self._path.exists() and self._path.stat().st_size:
            with closing(sqlite3.connect(":memory:")) as database:
                database.deserialize(empty)
                wanted_tables, wanted_revision = _layout(database)
            tables, revision = self._checked_layout()
            if tables and revision != wanted_revision:
                self._upgrade(revision)
                return
            if tables >= wanted_tables:
                return
            if not may_rebuild:
                raise StoreError(f"{self._path} is damaged", unusable=True)
            aside = self._unused_name("damaged")
            for suffix in ("", "-journal", "-wal", "-shm"):
                with suppress(FileNotFoundError):
                    Path(f"{self._path}{suffix}").rename(f"{aside}{suffix}")
            self._warn(f"{self._path} is damaged. It is kept as {aside.name} and is being rebuilt.")
        for suffix in ("-journal", "-wal", "-shm"):  # they would be played back into the new database
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)
        with replacing(self._path) as file:
            file.write(empty)

    def _checked_layout(self) -> tuple[set[str], list[str]]:
        """The file's layout; an empty one if it is damaged."""
        try:
            with closing(sqlite3.connect(self._path)) as database:
                if database.execute("PRAGMA quick_check(1)").fetchone() == ("ok",):
                    return _layout(database)
        except UnicodeDecodeError:
            pass
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode & 0xFF not in _DAMAGE:
                raise
        return set(), []

    def _upgrade(self, revision: list[str]) -> None:
        """The library migrates a copy, so that neither a failure nor a kill leaves the store half done."""
        refusal = StoreError(
            f"{self._release} cannot upgrade {self._path}, which a newer version or another program has "
            "made, and it is left as it is. Install that version, or move the file away to have it rebuilt",
            unusable=True,
        )
        if not revision:
            raise refusal
        scratch, backup = Path(f"{self._path}.upgrade{PARTIAL}"), self._unused_name("backup")
        try:
            _copy(self._path, scratch)
            try:
                _migrate(self._library, scratch)
            except Exception as error:
                raise refusal from error
            _copy(self._path, backup)
            _copy(scratch, self._path)
        finally:
            scratch.unlink(missing_ok=True)
        self._warn(f"{self._path} was upgraded for {self._release}. The old file is kept as {backup.name}.")

    def _unused_name(self, word: str) -> Path:
        names = (Path(f"{self._path}.{word}-{time.strftime('%Y%m%d')}-{number}") for number in count(1))
        return next(name for name in names if not name.exists())


def _url(path: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(path)).render_as_string()


def _layout(database: sqlite3.Connection) -> tuple[set[str], list[str]]:
    """The database's tables, and the revision that Alembic has noted in it."""
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    rows = database.execute("SELECT version_num FROM alembic_version") if "alembic_version" in tables else ()
    return tables, [revision for (revision,) in rows]


def _copy(source: Path, target: Path) -> None:
    """Copy a database in one transaction."""
    with closing(sqlite3.connect(source)) as reading, closing(sqlite3.connect(target)) as writing:
        reading.backup(writing)


def _migrate(library: Library, path: Path) -> None:
    """Have the library create a database, or bring it to its own layout."""
    with _MIGRATING:
        if library == "mlflow":
            from mlflow.db import commands

            commands.main(["upgrade", _url(path)], standalone_mode=False)
        else:
            from optuna.storages import RDBStorage

            RDBStorage(_url(path), skip_compatibility_check=True, skip_table_creation=path.exists()).upgrade()


def _empty_database(library: Library) -> bytes:
    """The bytes of a new store. MLflow takes seconds to make one, so the user's cache keeps them."""
    cached = cache_folder() / "stores" / f"{library}-{version(library)}"
    with suppress(OSError):
        kept = cached.read_bytes()
        checksum, content = kept[:32], kept[32:]
        if hashlib.sha256(content).digest() == checksum:
            return content
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "empty.db"
        _migrate(library, path)
        content = path.read_bytes()
    with suppress(OSError), replacing(cached) as file:
        file.write(hashlib.sha256(content).digest() + content)
    return content

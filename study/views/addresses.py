"""Where the stores are. Users' addresses are checked before a launch, and never shown with a password."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from trimsgd.errors import InputError

Library = Literal["mlflow", "optuna"]

TITLES: dict[Library, str] = {"mlflow": "MLflow", "optuna": "Optuna"}
TRACKING_VARIABLE = "MLFLOW_TRACKING_URI"
SQLITE = "sqlite:///"
_SECRET = re.compile(r"://[^:/]*(:)(.+)(@)|(\w*password=)([^&]+)()|^\s*https?(://)([^:/]+)(@)")


@dataclass(frozen=True)
class Address:
    """One library's store for the results folder `root`: the folder's own file, unless there is a `url`.

    `owner` tells the folder's runs and studies from a colleague's. It is empty in the folder's own file.
    """

    library: Library
    root: Path
    url: str | None = None
    owner: str = ""

    @property
    def file(self) -> Path | None:
        """The SQLite database, or None for a server."""
        if self.url is None:
            return self.root / f"{self.library}.db"
        return Path(self.url.removeprefix(SQLITE)) if self.url.startswith(SQLITE) else None

    def __str__(self) -> str:
        return f"{TITLES[self.library]} at {self.file or redact(str(self.url), self.url)}"


def redact(text: str, uri: str | None) -> str:
    """`text` without the password or token that `uri` holds. `redact(uri, uri)` is fit to print or store.

    It is masked only where it stands as one: masking a password `postgres` everywhere would give it away.
    """
    for found in _SECRET.finditer(uri or ""):
        before, secret, after = (part for part in found.groups() if part is not None)
        for spelling in (secret, unquote(secret)):
            text = text.replace(before + spelling + after, f"{before}***{after}")
    return text


def tracking_uri(option: str | None) -> str | None:
    """The MLflow store that the option names, else the environment's; None for the results folder's own.

    The environment may be set for other programs, so a kind of store that we cannot write is passed over.
    """
    if option:
        return tracking_address(option)
    inherited = os.environ.get(TRACKING_VARIABLE, "").strip()
    if inherited.lower().startswith(("http:", "https:", SQLITE)):
        return tracking_address(inherited, TRACKING_VARIABLE)
    return None


def tracking_address(uri: str, source: str = "--tracking-uri") -> str:
    """The address of an MLflow server or SQLite store, or an `InputError` that names its `source`."""
    if uri.startswith(SQLITE) and (path := uri.removeprefix(SQLITE).partition("?")[0]):
        return f"{SQLITE}{Path(path).resolve()}"
    try:
        parts = urlsplit(uri.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in parts.path + parts.query + parts.fragment:
        raise InputError(
            f"{source} must be the address of an MLflow server, such as https://HOST:5000, "
            "or sqlite:///FILE. Percent-encode any / ? # in a password."
        )
    return parts.geturl().rstrip("/")


def storage_address(uri: str) -> str:
    """The SQLAlchemy URL of a PostgreSQL database whose driver is installed, or an `InputError`."""
    import sqlalchemy

    malformed = InputError(
        "--storage must be the address of a PostgreSQL database, such as postgresql://USER@HOST/NAME. "
        "Percent-encode any @ in a password."
    )
    try:
        url = sqlalchemy.make_url(uri.strip())
        if url.drivername in ("postgres", "postgresql"):
            url = url.set(drivername="postgresql+psycopg2")
        if url.get_backend_name() != "postgresql" or "@" in f"{url.host}{url.database}":
            raise malformed
        url.get_dialect().import_dbapi()
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise malformed from None
    except ImportError as error:
        raise InputError(
            f"--storage needs the driver {error.name}, which is not installed. "
            "This package's `postgres` extra installs the default one, psycopg2."
        ) from None
    return url.render_as_string(hide_password=False)

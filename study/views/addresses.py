"""Addresses of servers, as users give them: checked before a launch, and never shown with a password."""

import re
from urllib.parse import unquote, urlsplit

from trimsgd.errors import InputError

_SECRET = re.compile(r"://[^:/]*(:)(.+)(@)|(\w*password=)([^&]+)()|^\s*https?(://)([^:/]+)(@)")


def redact(text: str, uri: str | None) -> str:
    """`text` without the password or token that `uri` holds. `redact(uri, uri)` is fit to print or store.

    It is masked only where it stands as one: masking a password `postgres` everywhere would give it away.
    """
    for found in _SECRET.finditer(uri or ""):
        before, secret, after = (part for part in found.groups() if part is not None)
        for spelling in (secret, unquote(secret)):
            text = text.replace(before + spelling + after, f"{before}***{after}")
    return text


def tracking_address(uri: str) -> str:
    """The address of an MLflow server, or an `InputError`."""
    try:
        parts = urlsplit(uri.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in parts.path + parts.query + parts.fragment:
        raise InputError(
            "--tracking-uri must be the address of an MLflow server, such as https://HOST:5000. "
            "Percent-encode any / ? # in a password."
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

"""Fetching a data set's files, with torchvision's downloader."""

import socket
import tarfile
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from trimsgd.data import cifar
from trimsgd.data.catalog import Files, IdxFiles
from trimsgd.errors import InputError

TIMEOUT = 20
"""Seconds of silence after which a server counts as unreachable."""

_FAILURES = (OSError, HTTPException, RuntimeError, InputError)


def download(
    name: str, files: Files, scratch: Path, folder: Path, verify: Callable[[], list[np.ndarray]]
) -> list[np.ndarray]:
    """Put the set's files in `scratch`, from the first address whose files pass `verify`, and return what
    that read. Failing all, say how to bring them to `folder` by hand.

    torchvision retries a failed HTTPS address over HTTP, and does not notice a transfer that is cut off. So
    every download must match a checksum, of the archive or of its content.
    """
    from torchvision import datasets

    if isinstance(files, IdxFiles):
        source = getattr(datasets, files.folder)
        wanted, form, pickled = [f"{file}.gz" for file in files.names], "gzipped or not", None
        archive, md5, unpack = getattr(source, "url", None), getattr(source, "md5", None), _unzip
        addresses = [archive] if archive else source.mirrors
        sums = {} if files.md5 else dict(source.resources)  # where the content cannot be checked later
    else:
        wanted, form, pickled = files.names, "unpacked", cifar.pickled_copy(folder.parent)
        archive, md5, unpack = cifar.ARCHIVE, cifar.ARCHIVE_MD5, _untar
        addresses, sums = [archive], {}
    failures = []
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT)  # torchvision sets none, and would wait for ever behind a firewall
    try:
        for address in addresses:
            try:
                if archive:
                    datasets.utils.download_url(archive, scratch, "archive", md5)
                    unpack(scratch / "archive", wanted)
                else:
                    for file in wanted:
                        (scratch / file).unlink(missing_ok=True)
                        datasets.utils.download_url(address + file, scratch, file, sums.get(file))
                return verify()
            except _FAILURES as error:
                failures.append(f"  {address}: {error}")
    finally:
        socket.setdefaulttimeout(previous)
    steps = [
        *([pickled] if pickled else []),
        f"Cannot download {name}:",
        *failures,
        f"Fetch these files from {f'inside {archive}' if archive else addresses[0]}",
        *(f"  {file}" for file in wanted),
        f"and put them, {form}, in {folder}",
        f"or in any folder DIR, and then run `python -m study data {name} --from DIR`.",
    ]
    raise InputError("\n".join(steps))


def _unzip(archive: Path, wanted: list[str]) -> None:
    with ZipFile(archive) as content:
        for member in content.namelist():
            if Path(member).name in wanted:
                archive.with_name(Path(member).name).write_bytes(content.read(member))


def _untar(archive: Path, wanted: list[str]) -> None:
    with tarfile.open(archive, "r|gz") as content:
        for member in content:
            file = Path(member.name).name
            if file in wanted and (batch := content.extractfile(member)):
                archive.with_name(file).write_bytes(batch.read())

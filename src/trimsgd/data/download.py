"""Fetching a data set's files, with torchvision's downloader."""

import gzip
import shutil
import socket
import tarfile
import zlib
from http.client import HTTPException
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from trimsgd.data import cifar
from trimsgd.data.catalog import MAX_FILE_BYTES, Files, IdxFiles
from trimsgd.errors import InputError

TIMEOUT = 20
"""Seconds of silence after which a server counts as unreachable."""

_FAILURES = (OSError, HTTPException, RuntimeError, BadZipFile, tarfile.TarError, EOFError, zlib.error)


def download(name: str, files: Files, scratch: Path, folder: Path) -> None:
    """Put the set's files in `scratch`, or say how to bring them to `folder` by hand."""
    from torchvision import datasets

    if isinstance(files, IdxFiles):
        source = getattr(datasets, files.folder)
        wanted, form, pickled = [f"{file}.gz" for file in files.names], "gzipped or not", None
        archive, md5, unpack = getattr(source, "url", None), getattr(source, "md5", None), _unzip
        addresses = [archive] if archive else source.mirrors
        sums = {} if files.md5 else dict(source.resources)  # where the content cannot be checked later
    else:
        wanted, form, pickled = files.names, "unpacked", cifar.pickled_copy(folder.parent)
        archive, md5, unpack, addresses, sums = cifar.ARCHIVE, None, _untar, [cifar.ARCHIVE], {}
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
                return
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
    with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|") as content:
        for member in content:
            file = Path(member.name).name
            if member.size > MAX_FILE_BYTES:
                raise tarfile.TarError(f"{file!r} has more than {MAX_FILE_BYTES >> 20} MB")
            if file in wanted and member.isfile() and (batch := content.extractfile(member)):
                with archive.with_name(file).open("wb") as output:
                    shutil.copyfileobj(batch, output)
        while stream.read(2**20):  # gzip checks its CRC only at the very end
            pass

"""Fetching a data set's files from the addresses that torchvision knows, with its downloader."""

import socket
from http.client import HTTPException
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from trimsgd.data.catalog import IdxFiles
from trimsgd.errors import InputError

TIMEOUT = 20
"""Seconds of silence after which a server counts as unreachable."""


def download(name: str, files: IdxFiles, scratch: Path, folder: Path) -> None:
    """Put the four gzipped files in `scratch`, or say how to bring them to `folder` by hand."""
    from torchvision import datasets

    source = getattr(datasets, files.folder)
    wanted = [f"{file}.gz" for file in files.names]
    archive = getattr(source, "url", None)
    failures = []
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT)  # torchvision sets none, and would wait for ever behind a firewall
    try:
        for address in [archive] if archive else source.mirrors:
            try:
                if archive:
                    datasets.utils.download_url(archive, scratch, "archive.zip", source.md5)
                    _unpack(scratch / "archive.zip", wanted)
                else:
                    for file in wanted:
                        (scratch / file).unlink(missing_ok=True)
                        datasets.utils.download_url(address + file, scratch, file)
                return
            except (OSError, HTTPException, RuntimeError, BadZipFile) as error:
                failures.append(f"  {address}: {error}")
    finally:
        socket.setdefaulttimeout(previous)
    steps = [
        f"Cannot download {name}:",
        *failures,
        f"Fetch these files from {f'inside {archive}' if archive else source.mirrors[0]}",
        *(f"  {file}" for file in wanted),
        f"and put them, gzipped or not, in {folder}",
        f"or in any folder DIR, and then run `python -m study data {name} --from DIR`.",
    ]
    raise InputError("\n".join(steps))


def _unpack(archive: Path, wanted: list[str]) -> None:
    with ZipFile(archive) as content:
        for member in content.namelist():
            if Path(member).name in wanted:
                archive.with_name(Path(member).name).write_bytes(content.read(member))

"""Which files of an image folder belong to which part and class."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from trimsgd.data.catalog import TEST_STRIDE
from trimsgd.data.parts import PART_NAMES, Parts, listing
from trimsgd.data.splits import hold_out
from trimsgd.errors import InputError

MAX_FILES = 500_000
ENDINGS = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm"}
_UNREAD_IMAGES = {".heic", ".heif", ".avif", ".jxl", ".jp2", ".svg", ".dcm", ".dng", ".cr2", ".nef", ".psd"}
_NO_CLASS = re.compile(
    r"(test|testing|val|valid|validation|eval|evaluation|hold-?out|predict|unlabell?ed|unsorted)"
    r"([\W_]*(set|data|images?|imgs?|photos|\d+))?|(images?|imgs?)[\W_]*(test|val)",
    re.IGNORECASE,
)

Route = tuple[str, ...]
"""The names that lead from the folder to a file or subfolder."""


def find_images(root: Path) -> tuple[Parts, Parts, list[str]]:
    """Each part's paths and class names, in order of their names, and notes on how the folder was read."""
    images: dict[Route, str] = {}
    folders: list[Route] = []
    skipped = []
    for count, (route, entry) in enumerate(_walk(str(root), (), (root.resolve(),))):
        if count >= MAX_FILES:
            raise InputError(f"it has more than {MAX_FILES:,} files, which is the limit.")
        ending = "." + entry.name.rpartition(".")[2].lower()
        if entry.is_dir():
            folders.append(route)
        elif len(route) > 1 and ending in _UNREAD_IMAGES:
            raise InputError(f"{entry.path!r} is in a format that is not read. Convert it to PNG or JPEG.")
        elif len(route) > 1 and ending in ENDINGS:
            if not entry.is_file():
                raise InputError(f"{entry.path!r} is a broken link, or not a plain file.")
            images[route] = entry.path
        else:
            skipped.append("/".join(route))
    if not images:
        raise InputError("it has no images in subfolders. Put each class's images in a folder of its own.")
    notes = [f"Skipped, as not images of a class: {listing(skipped)}."] if skipped else []
    paths, labels = {}, {}
    for part, top in _parts(list(images)).items():
        routes, depth = [route for route in images if route[: len(top)] == top], len(top)
        if loose := [route for route in routes if len(route) == depth + 1]:
            raise InputError(f"{images[loose[0]]!r} is in no class's folder, so it has no label.")
        paths[part] = np.array([images[route] for route in routes], object)
        labels[part] = np.array([route[depth] for route in routes])
        if part == "train":
            _check_classes([route[depth:] for route in routes], {f[-1] for f in folders if f[:-1] == top})
    if "test" not in paths:
        names, counts = np.unique(labels["train"], return_counts=True)
        if counts.sum() < TEST_STRIDE or counts.min() < 3:
            raise InputError(
                f"it is too small to split: class {listing([names[counts.argmin()]])} has {counts.min()} "
                "images. Without a test folder, each class needs 3."
            )
        parts = hold_out(paths["train"], labels["train"], TEST_STRIDE)
        paths["train"], labels["train"], paths["test"], labels["test"] = parts
        notes.append(f"There is no test folder, so {len(paths['test']):,} training images are the test set.")
    return paths, labels, notes


def _walk(folder: str, route: Route, above: tuple[Path, ...]) -> Iterator[tuple[Route, os.DirEntry[str]]]:
    """All that is not hidden, under names and in an order that are the same on every system."""
    with os.scandir(folder) as entries:
        named = [(unicodedata.normalize("NFC", entry.name), entry) for entry in entries]
    for name, entry in sorted(named, key=lambda pair: pair[0]):
        if name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir"):
            continue
        yield (*route, name), entry
        if entry.is_dir():
            if (real := Path(entry.path).resolve()) in above:
                raise InputError(f"{entry.path!r} links back to a folder that holds it.")
            yield from _walk(entry.path, (*route, name), (*above, real))


def _parts(routes: list[Route]) -> dict[str, Route]:
    """Each part's folder. Beside other classes, a folder `train` with images directly in it is a class."""
    tops = sorted({route[0] for route in routes})
    others = [top for top in tops if top.lower() not in PART_NAMES]
    if others and not any(len(route) > 2 and route[0].lower() in PART_NAMES for route in routes):
        return {"train": ()}
    parts: dict[str, Route] = {PART_NAMES[top.lower()]: (top,) for top in tops if top not in others}
    if len(parts) < len(tops) or "train" not in parts:
        raise InputError(
            f"it has images in {listing(tops)}. It needs either a folder for each class, or `train` and at "
            "most one `val` and one `test`, each with a folder for each class."
        )
    return parts


def _check_classes(routes: list[Route], folders: set[str]) -> None:
    below: dict[str, set[str]] = {}
    for route in routes:
        below.setdefault(route[0], set()).update(route[1:-1])
    if len(below) == 1:
        raise InputError(
            f"it has a single class, {listing(below)}. Give the folder that has a subfolder for each class."
        )
    for name in below:
        if _NO_CLASS.fullmatch(name) and not (name.lower() == "valid" and _opposes_valid(below)):
            raise InputError(
                f"its folder {name!r} would become a class, but is named like images that have no label. "
                "Move it away, or sort the images into train/CLASS/ and test/CLASS/. "
                "If it is a class, rename it."
            )
    if empty := folders - set(below):
        raise InputError(
            f"these classes have no images, and so are missing from training: {listing(sorted(empty))}."
        )
    uses = Counter(name for inner in below.values() for name in inner)
    if len(shared := sorted(name for name, count in uses.items() if count > 1)) > 1:
        raise InputError(
            f"the subfolders {listing(shared)} recur in its folders {listing(below)}, so either could be "
            "the classes. Arrange it as CLASS/, or as train/CLASS/ and test/CLASS/."
        )


def _opposes_valid(names: Iterable[str]) -> bool:
    return any(re.fullmatch(r"(in|not|non)[\W_]*valid", name.lower()) for name in names)

"""Decoding a user's folder of images to one shape, once for each content."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median_low
from tempfile import TemporaryDirectory
from zipfile import BadZipFile

import numpy as np
import PIL
from PIL import ExifTags, Image, ImageOps

from trimsgd.data import bit_depth, deep_pixels, scales
from trimsgd.data.arrays import checked, join
from trimsgd.data.bit_depth import Depth, brightening
from trimsgd.data.description import DataSpec
from trimsgd.data.layout import find_images
from trimsgd.data.parts import Parts, check_size, describe_classes, number_classes
from trimsgd.data.splits import Dataset
from trimsgd.errors import InputError

KEPT_SIDE = 256
"""The longest side up to which a size that most training images share is kept."""
SHRUNK_SIDE = 64
"""The longest side otherwise."""

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SAMPLE = 100


def load_folder(root: Path, cache: Path, spec: DataSpec) -> Dataset:
    """The data set in `root`. Its pixels are kept in the folder `cache`, if that can be written."""
    paths, labels, notes = find_images(root)
    y, names = number_classes(labels)
    key = os.fsencode(f"{root} in {spec.bits} bits" if spec.bits else root)
    file = cache / f"{hashlib.sha256(key).hexdigest()[:32]}.npz"
    x, depth = _recall(file, paths) or _decode_and_keep(file, paths, spec.bits)
    notes.append(f"Images are brought to shape {x['train'].shape[1:]}.")
    if depth < 16:
        notes.append(f"16-bit files are read as pictures of {depth} bits.")
    cautions = scales.compare(x, "images", spec.shifted)
    if (factor := brightening(x["train"], spec.bits)) > 1:
        notes.append(
            f"The training images reach only {x['train'].max()}, so pixels are multiplied by {factor}."
        )
        levels = np.minimum(np.arange(256) * factor, 255).astype(np.uint8)
        x = {part: levels[images] for part, images in x.items()}
    dataset = replace(join(x, y, len(names)), class_names=names)
    return checked(dataset, [*notes, describe_classes(names)], cautions)


def _recall(file: Path, paths: Parts) -> tuple[Parts, int] | None:
    unusable = suppress(OSError, ValueError, KeyError, EOFError, BadZipFile)
    with unusable, file.open("rb") as stream, np.load(stream, allow_pickle=False) as kept:
        if kept["fingerprint"] == _fingerprint(paths):
            return {part: kept[part] for part in paths}, int(kept["depth"])
    return None


def _decode_and_keep(file: Path, paths: Parts, bits: int | None) -> tuple[Parts, int]:
    """The pixels, and the bits that 16-bit files were taken to use."""
    _refuse_stacks(paths["train"])
    size = _common_size(paths["train"])
    check_size(3 * size[0] * size[1] * sum(map(len, paths.values())))
    before = _fingerprint(paths)
    depth = Depth(bits, stated=True) if bits else Depth.of(_deep_peaks(paths["train"]))
    x = _decode(paths, size, depth)
    if _fingerprint(paths) != before:
        raise InputError("its images changed while they were being read. Try again.")
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="partial-", dir=file.parent) as scratch:
            np.savez(Path(scratch) / file.name, allow_pickle=False, fingerprint=before, depth=depth.bits, **x)
            (Path(scratch) / file.name).replace(file)
    return x, depth.bits


def _fingerprint(paths: Parts) -> str:
    """Of all that determines the pixels: the decoder, our code, and each file's content and position."""
    code = b"".join(
        Path(module).read_bytes() for module in (__file__, bit_depth.__file__, deep_pixels.__file__)
    )
    digest = hashlib.sha256(PIL.__version__.encode() + code)
    for part, files in paths.items():
        digest.update(f"{part} {len(files)}".encode())
        for file in files:
            with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 (a Path costs as much as the read)
                digest.update(hashlib.sha256(stream.read()).digest())
    return digest.hexdigest()


@contextmanager
def _open(file: str) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=_FORMATS) as image:
            yield image
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {file!r}: {error}") from None


def _refuse_stacks(files: np.ndarray) -> None:
    """Only first frames are read. That suits a stray animation among photos, but not a set of volumes."""
    sample = files[:: max(1, len(files) // _SAMPLE)]
    stacks = list(filter(_is_stack, sample))
    if 2 * len(stacks) > len(sample):
        raise InputError(
            f"most of its files, such as {str(stacks[0])!r}, hold several frames. Save the frame that you "
            "want as a picture, or all of them as the channels of an .npz file."
        )


def _is_stack(file: str) -> bool:
    """Previews and a camera's second view do not make one."""
    with _open(file) as image:
        if image.format == "MPO" or not getattr(image, "is_animated", False):
            return False
        size = image.size
        image.seek(1)
        return image.size == size


def _common_size(files: np.ndarray) -> tuple[int, int]:
    sizes = []
    for file in files:
        with _open(file) as image:
            turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            sizes.append((image.height, image.width) if turned else image.size)
    size, count = Counter(sizes).most_common(1)[0]
    if 2 * count > len(sizes) and max(size) <= KEPT_SIDE:
        return size
    width, height = (median_low(sides) for sides in zip(*sizes, strict=True))
    longest = max(width, height, SHRUNK_SIDE)
    return max(1, width * SHRUNK_SIDE // longest), max(1, height * SHRUNK_SIDE // longest)


def _deep_peaks(files: np.ndarray) -> list[int]:
    """The brightest value of each 16-bit image."""
    peaks = []
    for file in files:
        with _open(file) as image:
            pixels = deep_pixels.of(image, partial(_open, file))
        if pixels is not None:
            peaks.append(int(np.atleast_3d(pixels)[..., :3].max()))
    return peaks


def _decode(paths: Parts, size: tuple[int, int], depth: Depth) -> Parts:
    """[N, 3, H, W], or [N, 1, H, W] if no training image has any colour."""
    x = {part: np.empty((len(files), 3, size[1], size[0]), np.uint8) for part, files in paths.items()}
    for part, files in paths.items():
        for index, file in enumerate(files):
            x[part][index] = np.asarray(_picture(file, size, depth)).transpose(2, 0, 1)
    if any((image != image[0]).any() for image in x["train"]):
        return x
    for images in x.values():
        for image in images:
            if (image != image[0]).any():
                image[0] = np.asarray(Image.fromarray(image.transpose(1, 2, 0)).convert("L"))
    return {part: images[:, :1].copy() for part, images in x.items()}


def _picture(file: str, size: tuple[int, int], depth: Depth) -> Image.Image:
    with _open(file) as image:
        image.draft(None, (2 * max(size), 2 * max(size)))  # a large JPEG decodes faster at a smaller scale
        if (pixels := deep_pixels.of(image, partial(_open, file))) is not None:
            image = _in_8_bits(pixels, depth, file)
        elif image.mode in ("I", "F"):
            raise InputError(f"{file!r} has 32-bit pixels, whose range is unknown. Use an .npz file.")
        else:
            ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:  # on grey, so that neither black nor white ink is lost
            image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
        return image.convert("RGB").resize(size, Image.Resampling.BILINEAR)


def _in_8_bits(pixels: np.ndarray, depth: Depth, file: str) -> Image.Image:
    if np.atleast_3d(pixels).shape[2] < 4:
        return Image.fromarray(depth.to_bytes(pixels, file))
    image = Image.fromarray(depth.to_bytes(pixels[..., :3], file))
    image.putalpha(Image.fromarray((pixels[..., 3] >> 8).astype(np.uint8)))
    return image

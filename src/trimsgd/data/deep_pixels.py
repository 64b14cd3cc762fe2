"""The pixels of 16-bit files. Pillow reads grey ones whole, but of colour it keeps only the high byte."""

import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

Reopen = Callable[[], AbstractContextManager[Image.Image]]

_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def of(image: Image.Image, reopen: Reopen) -> np.ndarray | None:
    """Of an image that has not been loaded: upright, [H, W] or [H, W, channels]. None for other depths."""
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        return _upright(image)
    assert isinstance(image, ImageFile.ImageFile)
    layouts = _layouts(image)
    if layouts == ["LA;16B"]:  # four bytes, as in a pixel of RGBA
        grey, alpha = np.moveaxis(_read_as(image, ["RGBA"]).view(">u2"), 2, 0)
        return np.stack([grey, grey, grey, alpha], 2)
    if not layouts or not re.fullmatch("(R|RGB|RGBA|RGBX);16[BLN]", layouts[0]):
        return None
    is_planar = getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2
    high = _read_as(image, layouts)
    if is_planar and len(layouts) == 1:  # compressed, for which Pillow ignores the layout
        if high[..., :3].max() < 64:
            raise ValueError("its compressed 16-bit colour planes would lose detail. Save it as PNG.")
        return None
    with reopen() as again:
        assert isinstance(again, ImageFile.ImageFile)
        low = _read_as(again, [layout[:-1] + _OTHER_ORDER[layout[-1]] for layout in layouts])
    return high.astype(np.uint16) << 8 | low


def _layouts(image: ImageFile.ImageFile) -> list[str]:
    """What Pillow calls the raw mode, for each tile."""
    if image.format not in ("PNG", "TIFF", "PPM"):
        return []
    if image.format == "PPM":
        is_deep = image.tile[0].codec_name == "ppm" and image.tile[0].args == ("RGB", 2**16 - 1)
        return ["RGB;16B"] if is_deep else []
    return [str(tile.args[0] if isinstance(tile.args, tuple) else tile.args) for tile in image.tile]


def _read_as(image: ImageFile.ImageFile, layouts: list[str]) -> np.ndarray:
    for place, (tile, layout) in enumerate(zip(image.tile, layouts, strict=True)):
        if tile.codec_name == "ppm":
            image.tile[place] = tile._replace(codec_name="raw", args=layout)
        else:
            arguments = (layout, *tile.args[1:]) if isinstance(tile.args, tuple) else layout
            image.tile[place] = tile._replace(args=arguments)
    return _upright(image)


def _upright(image: Image.Image) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)

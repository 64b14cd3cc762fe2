"""A short cut through torchvision's sets that hold all their pixels: the MNIST family and CIFAR.

Reading such a set one example at a time spends nearly all its time on making PIL images. If its transform
treats every pixel alike, the transform of 256 grey levels says all that it does.
"""

import sys
from typing import Any

import numpy as np
import torch
from PIL import Image

_PIXELWISE = (
    "ToTensor",
    "PILToTensor",
    "ToImage",
    "ToPureTensor",
    "ToDtype",
    "ConvertImageDtype",
    "Normalize",
)


def read_stored(examples: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """The inputs and targets that reading each example would give, or None if there is no short cut."""
    if "torchvision" not in sys.modules:
        return None
    from torchvision import datasets

    rows = np.arange(len(examples))
    while type(examples) is torch.utils.data.Subset:
        rows, examples = np.asarray(examples.indices)[rows], examples.dataset
    reading = type(examples).__getitem__
    if reading not in (datasets.MNIST.__getitem__, datasets.CIFAR10.__getitem__):
        return None
    if examples.target_transform is not None or not _is_pixelwise(examples.transform):
        return None
    stored = np.asarray(examples.data)
    if stored.dtype != np.uint8 or stored.shape[3:] not in ((), (3,)):
        return None
    pixels = stored[rows, None] if stored.ndim == 3 else stored[rows].transpose(0, 3, 1, 2)
    targets = np.asarray(examples.targets)[rows]
    if examples.transform is None:
        return pixels, targets
    ramp = Image.fromarray(np.arange(256, dtype=np.uint8)[None]).convert("L" if stored.ndim == 3 else "RGB")
    levels = examples.transform(ramp)
    if not isinstance(levels, torch.Tensor) or levels.shape != (pixels.shape[1], 1, 256):
        return None
    table = (levels.float() if levels.dtype == torch.bfloat16 else levels).numpy()[:, 0]
    return table[np.arange(len(table))[:, None, None], pixels], targets


def _is_pixelwise(transform: Any) -> bool:
    if transform is None:
        return True
    kind = type(transform)
    if not kind.__module__.startswith("torchvision.transforms"):
        return False
    if kind.__name__ == "Compose":
        return all(map(_is_pixelwise, transform.transforms))
    return kind.__name__ in _PIXELWISE

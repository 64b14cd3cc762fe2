"""Random crops and flips of images, on their device, with static shapes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

KINDS = ("crop", "flip", "crop-flip")


def margin(height: int, width: int) -> int:
    """How far a crop may move an image: 4 pixels at 32, and 3 at 28."""
    return max(1, min(height, width) // 8)


def draw(generator: np.random.Generator, kind: str, batches: tuple[int, ...], reach: int) -> np.ndarray:
    """For each example, [..., 3]: how far down and right its crop lies, and whether it is mirrored."""
    shifts = generator.integers(-reach, reach + 1, size=(*batches, 2))
    mirrored = generator.integers(2, size=(*batches, 1))
    return np.concatenate([shifts * ("crop" in kind), mirrored * ("flip" in kind)], -1)


def augmented(images: Tensor, moves: Tensor) -> Tensor:
    """Images [B, C, H, W], cropped from a border of zeros and then mirrored, as `moves` [B, 3] says."""
    count, channels, height, width = images.shape
    reach = margin(height, width)
    down, right, mirrored = moves[:, :, None].unbind(1)
    across = torch.arange(width, device=images.device)
    rows = torch.arange(height, device=images.device) + down + reach
    columns = torch.where(mirrored == 1, width - 1 - across, across) + right + reach
    places = (rows[:, :, None] * (width + 2 * reach) + columns[:, None, :]).view(count, 1, -1)
    bordered = pad(images, (reach,) * 4).flatten(2)
    return bordered.gather(2, places.expand(-1, channels, -1)).view(images.shape)

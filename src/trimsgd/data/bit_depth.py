"""How many bits a folder's pictures use. Cameras and scanners put 10 to 14 in files of 16."""

from dataclasses import dataclass
from statistics import median_low

import numpy as np

from trimsgd.errors import InputError

DARK = 32
"""Eight-bit pictures that all stay below this use fewer bits."""


@dataclass(frozen=True)
class Depth:
    """The bits that 16-bit files use, and whether the user `stated` them."""

    bits: int
    stated: bool = False

    @classmethod
    def of(cls, peaks: list[int]) -> "Depth":
        """The least even depth that holds the brightest value of each 16-bit training image."""
        brightest = max(peaks, default=2**16 - 1)
        bits = max(8, brightest.bit_length() + brightest.bit_length() % 2)
        typical = median_low([peak for peak in peaks if peak] or [brightest])
        dark = sum(0 < peak <= brightest / 16 for peak in peaks)
        if bits > 8 and (typical <= brightest / 8 or dark > len(peaks) / 4):
            raise InputError(
                f"its 16-bit images reach {brightest:,}, but many stay far below, and would load almost "
                "black. Bring all to one range, or set `bits` to the depth that they use, such as 12."
            )
        return cls(bits)

    def to_bytes(self, pixels: np.ndarray, file: str) -> np.ndarray:
        """The highest eight of the bits in use. Brighter values become white."""
        if not self.stated and int(pixels.max()) >= 2 ** (self.bits + 1):
            raise InputError(
                f"{file!r} reaches {pixels.max():,}, but the training images stay below {2**self.bits:,}. "
                "Bring all to one range, or set `bits` to the depth that they use."
            )
        return np.minimum(pixels >> max(0, self.bits - 8), 255).astype(np.uint8)


def brightening(train: np.ndarray, stated: int | None) -> int:
    """The factor that brings decoded pictures of fewer than eight bits, such as masks, to the full range."""
    brightest = int(train.max())
    if stated and stated <= 8:
        return 255 // (2**stated - 1)
    return 255 // (2 ** brightest.bit_length() - 1) if 0 < brightest < DARK else 1

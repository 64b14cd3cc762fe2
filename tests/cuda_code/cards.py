"""The GPUs that the code is checked for."""

from typing import NamedTuple


class Card(NamedTuple):
    """The fields have the names of `torch.cuda.get_device_properties`."""

    name: str
    major: int
    minor: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    shared_memory_per_block_optin: int
    total_memory: int
    regs_per_multiprocessor: int = 65536
    warp_size: int = 32

    @property
    def architecture(self):
        return 10 * self.major + self.minor


T4 = Card("Tesla T4", 7, 5, 40, 1024, 64 << 10, 16 << 30)
RTX_3090 = Card("NVIDIA GeForce RTX 3090", 8, 6, 82, 1536, 99 << 10, 24 << 30)
H100 = Card("NVIDIA H100", 9, 0, 132, 2048, 227 << 10, 80 << 30)

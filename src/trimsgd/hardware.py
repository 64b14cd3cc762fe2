"""What planning needs to know of the devices, in a form that does not need torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hardware:
    """`count` cores or GPUs of one kind. `devices` are their names for torch; `free_memory` is a GPU's.

    `notes` tell the user of each GPU that was passed over because it cannot train. `software` names PyTorch's
    version and the processor's instructions that it uses.
    """

    name: str
    devices: tuple[str, ...]
    count: int
    fast_bfloat16: bool
    free_memory: int = 0
    notes: tuple[str, ...] = ()
    software: str = ""

    @property
    def gpu(self) -> bool:
        """Whether these are GPUs."""
        return self.devices != ("cpu",)

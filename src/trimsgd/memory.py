"""Telling that a device has run out of memory."""

import re

_LIBRARY_STATUS = re.compile(r"\bCU[A-Z]+_\w*ALLOC(ATION)?_FAILED\b")  # cuBLAS's, cuDNN's and their kin's
_DRIVER_STATUS = re.compile(r"CUDA.*out of memory")  # in an `AcceleratorError`, or from Triton


def is_out_of_memory(error: BaseException) -> bool:
    """Only PyTorch's own allocator raises `OutOfMemoryError`. CUDA and its libraries allocate too."""
    if type(error).__name__ == "OutOfMemoryError":  # by name, as the coordinator imports this without torch
        return True
    if not isinstance(error, RuntimeError):
        return False
    return bool(_LIBRARY_STATUS.search(str(error)) or _DRIVER_STATUS.search(str(error)))

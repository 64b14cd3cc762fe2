"""A sign of life from a training process, by which another can tell that it has stalled."""

import time

PATIENCE = 30.0
"""The seconds that a step or an evaluation may take."""

LONG = 900.0
"""The seconds that loading data, compiling or the curvature measures may take."""

deadline = memoryview(bytearray(8)).cast("d")
"""The Unix time by which the next beat is due. A worker may point this at memory that it shares."""


def beat(seconds: float = PATIENCE) -> None:
    """Promise another beat within that time."""
    deadline[0] = time.time() + seconds

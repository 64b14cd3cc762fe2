import os

import pytest

from study import warm

# On tensors this small, threads only wait for each other, and for very long on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def one_import_of_torch_for_all_workers():
    with warm():
        yield

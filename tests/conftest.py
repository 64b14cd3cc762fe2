import os

import pytest

from study import warm

# On tensors this small, threads only wait for each other, and for very long on a busy machine.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(scope="session", autouse=True)
def one_import_of_torch_for_all_workers():
    with warm():
        yield

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import trimsgd
from command import finish, packs, rows, space_file, start, study, wait_for

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    """A scheduler's address on loopback, and a function that adds a worker process to it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"

    with ExitStack() as stack:

        def dask(*arguments, **env):
            local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", *arguments, *local]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = stack.enter_context(
                subprocess.Popen(command, cwd=tmp_path, env=os.environ | env, **quiet)
            )
            stack.callback(process.kill)
            return process

        dask("scheduler", "--port", str(port))
        yield address, lambda **env: dask("worker", address, "--no-nanny", "--nthreads", "1", **env)


def joined(address, count):
    with distributed.Client(address) as client:
        client.wait_for_workers(count, timeout=120)


def test_a_cluster_that_loses_a_worker_gives_the_local_table(tmp_path, cluster):
    address, add_worker = cluster
    doomed, _ = add_worker(), add_worker()
    arguments = ("launch", space_file(tmp_path), "--set", "seeds=12", "--set", "epochs=4", "--pack-size", 4)
    study(*arguments, "--root", tmp_path / "local")
    joined(address, 2)
    process = start(*arguments, "--root", tmp_path / "dask", "--scheduler", address)
    wait_for(lambda: len(packs(tmp_path / "dask")) > 3)
    doomed.kill()
    assert len(packs(tmp_path / "dask")) < len(packs(tmp_path / "local"))
    assert "on 2 ×" in finish(process)
    assert rows(tmp_path / "dask", "table.csv") == rows(tmp_path / "local", "table.csv")


def test_a_worker_with_other_code_is_refused_and_a_later_one_joins(tmp_path, cluster):
    address, add_worker = cluster
    shutil.copytree(Path(trimsgd.__file__).parent, tmp_path / "other/trimsgd")
    with (tmp_path / "other/trimsgd/rules.py").open("a") as file:
        file.write("# edited\n")
    add_worker(PYTHONPATH=str(tmp_path / "other"))
    joined(address, 1)
    arguments = ("launch", space_file(tmp_path), "--root", tmp_path / "root", "--scheduler", address)
    assert "another version of this package's code" in study(*arguments, status=2)
    add_worker()
    joined(address, 2)
    output = study(*arguments)
    assert "is refused" in output
    assert "Trained 12 runs" in output

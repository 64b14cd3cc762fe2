"""Real Dask clusters on loopback, which take too long for the tests:

python -m pytest tests/cluster.py
"""

import asyncio
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import trimsgd
from command import finish, packs, rows, space_file, start, study, untimed, wait_for
from test_recovery import flawed_space, start_with_frequent_checkpoints, steps_taken

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    """A scheduler's address on loopback, a function that adds a worker process to it, and its process."""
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

        scheduler = dask("scheduler", "--port", str(port))
        yield (
            address,
            lambda **env: dask("worker", address, "--no-nanny", "--nthreads", "1", **env),
            scheduler,
        )


def joined(address, count):
    with distributed.Client(address) as client:
        client.wait_for_workers(count, timeout=120)


def test_a_cluster_that_loses_a_worker_gives_the_local_table(tmp_path, cluster):
    address, add_worker, _ = cluster
    doomed, _ = add_worker(), add_worker()
    arguments = (
        "launch",
        "--no-tracking",
        space_file(tmp_path),
        "--set",
        "seeds=12",
        "--set",
        "epochs=4",
        "--pack-size",
        4,
    )
    study(*arguments, "--root", tmp_path / "local")
    joined(address, 2)
    process = start(*arguments, "--root", tmp_path / "dask", "--scheduler", address)
    wait_for(lambda: len(packs(tmp_path / "dask")) > 3)
    doomed.kill()
    assert len(packs(tmp_path / "dask")) < len(packs(tmp_path / "local"))
    assert "on 2 ×" in finish(process)
    assert untimed(rows(tmp_path / "dask", "table.csv")) == untimed(rows(tmp_path / "local", "table.csv"))

    async def disturbs_random():
        before = random.getstate()
        await asyncio.sleep(1.2)  # two heartbeats
        return random.getstate() != before

    with distributed.Client(address) as client:
        assert set(client.run(disturbs_random).values()) == {False}


def test_a_pack_goes_on_from_its_checkpoint_on_another_worker_and_stops_with_its_launch(tmp_path, cluster):
    address, add_worker, _ = cluster
    doomed = add_worker()
    joined(address, 1)
    (tmp_path / "slow").touch()
    space = flawed_space(tmp_path, "{slow: {rule: 'flawed.py:Slow', lr: 0.05}}", epochs=10_000)
    process = start_with_frequent_checkpoints(space, "--root", tmp_path, "--scheduler", address)
    wait_for(lambda: 60 in steps_taken(tmp_path))
    add_worker()
    joined(address, 2)
    wait_for(lambda: list(tmp_path.glob("checkpoints/*/*.pt")))
    doomed.kill()
    doomed.wait()
    (tmp_path / "steps").unlink()
    wait_for(lambda: len(steps_taken(tmp_path)) > 30)
    assert min(steps_taken(tmp_path)) > 11

    process.kill()
    finish(process, status=-signal.SIGKILL)
    with distributed.Client(address) as client:
        wait_for(lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.executing)).values()))


def test_a_launch_that_has_lost_every_worker_goes_on_when_another_joins(tmp_path, cluster):
    address, add_worker, _ = cluster
    only = add_worker()
    joined(address, 1)
    arguments = ("--no-tracking", "--root", tmp_path, "--scheduler", address, "--set", "seeds=500")
    process = start("launch", space_file(tmp_path), *arguments)
    wait_for(lambda: packs(tmp_path))
    only.kill()
    only.wait()
    stranded_at = len(packs(tmp_path))
    add_worker()
    wait_for(lambda: len(packs(tmp_path)) > stranded_at + 5)
    process.terminate()
    finish(process, status=130)


def test_a_worker_with_other_code_is_refused_and_a_later_one_joins(tmp_path, cluster):
    address, add_worker, _ = cluster
    shutil.copytree(Path(trimsgd.__file__).parent, tmp_path / "other/trimsgd")
    with (tmp_path / "other/trimsgd/rules/built_in.py").open("a") as file:
        file.write("# edited\n")
    add_worker(PYTHONPATH=os.pathsep.join([str(tmp_path / "other"), *sys.path]))
    joined(address, 1)
    arguments = (
        "launch",
        "--no-tracking",
        space_file(tmp_path),
        "--root",
        tmp_path / "root",
        "--scheduler",
        address,
    )
    assert "another version of this package's code" in study(*arguments, status=2)
    add_worker()
    joined(address, 2)
    output = study(*arguments)
    assert "is refused" in output
    assert "Trained 12 runs" in output


def test_a_broken_worker_is_set_aside_and_a_lost_scheduler_is_named(tmp_path, cluster):
    address, add_worker, scheduler = cluster
    add_worker(SLURM_BROKEN_NODE="1")
    healthy = add_worker()
    joined(address, 2)
    space = flawed_space(tmp_path, "{unlucky: {rule: 'flawed.py:Unlucky', lr: 0.05}}")
    impatient = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "3s"}
    process = start(
        "launch",
        "--no-tracking",
        space,
        "--root",
        tmp_path,
        "--scheduler",
        address,
        "--set",
        "seeds=500",
        env=impatient,
    )
    wait_for(lambda: len(packs(tmp_path)) > 15)
    healthy.kill()  # the tasks that wait for it must move on
    add_worker()
    wait_for(lambda: len(packs(tmp_path)) > 25)
    scheduler.kill()
    output = finish(process, status=1)
    assert "is set aside" in output
    assert "The Dask scheduler has gone" in output


def test_a_paused_worker_and_a_hung_one_are_named(tmp_path, cluster):
    address, add_worker, _ = cluster
    add_worker()
    joined(address, 1)
    space = flawed_space(tmp_path, "{hangs: {rule: 'flawed.py:Sleeps', lr: 0.05}}")
    unbuffered = os.environ | {"PYTHONUNBUFFERED": "1"}
    process = start(
        "launch", "--no-tracking", space, "--root", tmp_path, "--scheduler", address, env=unbuffered
    )
    stalls = (line for line in process.stdout if "stalled" in line)
    assert re.search(r"stalled on digits/nn2/hangs: it is at .*flawed.py, line", next(stalls))

    def pause(dask_worker):
        dask_worker.memory_manager.memory_limit = 1

    with distributed.Client(address) as client:
        client.run(pause)
    assert "paused it at its memory limit" in next(line for line in stalls if "Worker" in line)
    process.terminate()
    assert process.wait(timeout=20) == 130

"""Running the real command, and reading what it leaves."""

import csv
import io
import subprocess
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout

import psutil

from study import cli

TINY = """\
datasets: [digits]
models: [nn2]
epochs: 2
seeds: 2
optimizers:
  sgd: {lr: [0.005, 0.05]}
  trim-sgd: {lr: [0.005, 0.05], noise: 10%, trim: 20%}
"""


def space_file(folder, text=TINY, name="tiny"):
    path = folder / f"{name}.yaml"
    path.write_text(text)
    return path


def start(*arguments, **options):
    command = [sys.executable, "-m", "study", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def finish(process, status=0):
    """The output with its line breaks undone, once the process has ended with that status."""
    output = process.communicate(timeout=300)[0]
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return " ".join(output.split())


def study(*arguments, status=0, cwd=".", **options):
    """The same for the command in this process or, given options for one, in a process of its own."""
    if options:
        return finish(start(*arguments, cwd=cwd, **options), status)
    with chdir(cwd), redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
        found = cli.run(list(map(str, arguments)))
    assert found == status, output.getvalue()
    return " ".join(output.getvalue().split())


def launch(*arguments, **expected):
    """Without the two stores, which take a short study far longer than its training."""
    return study("launch", *arguments, "--no-tracking", **expected)


def untimed(table):
    return [{name: value for name, value in row.items() if name != "training_seconds"} for row in table]


def rows(root, file, name="tiny"):
    with (root / "reports" / name / file).open(encoding="utf-8-sig") as opened:
        return list(csv.DictReader(opened))


def packs(root):
    """Each of the ledger's files, with the time that it was written."""
    return {path.name: path.stat().st_mtime_ns for path in root.glob("ledger/packs/*.jsonl")}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def workers(process):
    """The children of the coordinator's fork server."""
    try:
        children = psutil.Process(process.pid).children()
        servers = [child for child in children if "study.run.forks" in " ".join(child.cmdline())]
        return [worker for server in servers for worker in server.children()]
    except psutil.NoSuchProcess:
        return []


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

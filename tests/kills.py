"""Kill launches at random moments, and compare what they end in with an undisturbed study.

`python tests/kills.py FOLDER [KILLS]` spreads that many kills over the grid, TPE and racing.
"""

import random
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from command import alive, finish, packs, rows, space_file, start, study, wait_for, workers
from tracked import history, mlflow_client, mlflow_runs, optuna_studies

SPACE = """\
datasets: [digits]
models: [nn2]
epochs: 4
seeds: 3
search: %s
shared: {noise: [0, 10%%]}
optimizers:
  sgd: {lr: [0.01, 0.03, 0.1, 1e30]}
  trim-sgd: {lr: [0.01, 0.03, 0.1], trim: 20%%}
  adam: {lr: [0.001, 0.003]}
"""
SEARCHES = {"grid": "{}", "tpe": "{sampler: tpe, trials: 12}", "race": "{race: true}"}
BLOWS = ("coordinator", "worker", "everything", "interrupt", "terminate")


def launch(folder, search, root):
    space = space_file(folder, SPACE % SEARCHES[search])
    return start("launch", space, "--root", root, "--workers", 2, start_new_session=True)


def untimed(entries):
    return {name: value for name, value in entries.items() if name not in ("seconds", "training_seconds")}


def results(root):
    """All that has to come out the same: the tables, the packs, and what the two stores hold."""
    client = mlflow_client(root)
    tracked = [
        (
            run.info.run_name,
            run.info.status,
            run.data.params,
            {name: history(client, run, name) for name in untimed(run.data.metrics)},
        )
        for run in mlflow_runs(root, "tiny", "")
    ]
    return {
        "table": [untimed(row) for row in rows(root, "table.csv")],
        "runs": [untimed(row) for row in rows(root, "runs.csv")],
        "packs": sorted(packs(root)),
        "tracked": sorted(tracked, key=lambda run: run[0]),
        "statuses": sorted(Counter(status for _, status, *_ in tracked).items()),
        "trials": [
            (name, trial.number, trial.state.name, trial.value, trial.params, trial.user_attrs)
            for name, shown in sorted(optuna_studies(root, "tiny").items())
            for trial in shown.trials
        ],
    }


def undisturbed(folder, search):
    """The results, and the seconds that they took."""
    began = time.monotonic()
    finish(launch(folder, search, folder / search))
    return results(folder / search), time.monotonic() - began


def disturbed(folder, search, root, blow, delay):
    """The results after one blow and one more launch, and whether the blow fell before the end."""
    process = launch(folder, search, root)
    time.sleep(delay)
    if blow == "worker":
        wait_for(lambda: workers(process) or process.poll() is not None)
    family, hit = [], process.poll() is None
    with suppress(psutil.NoSuchProcess):
        leader = psutil.Process(process.pid)
        family = leader.children(recursive=True)
        victims = {"worker": workers(process)[:1], "coordinator": [leader], "terminate": [leader]}
        number = {"interrupt": signal.SIGINT, "terminate": signal.SIGTERM}.get(blow, signal.SIGKILL)
        for victim in victims.get(blow, [leader, *family]):
            victim.send_signal(number)
    process.communicate(timeout=300)
    wait_for(lambda: not any(map(alive, family)))
    kept = packs(root)
    finish(launch(folder, search, root))
    assert packs(root).items() >= kept.items(), "a finished run was lost or trained again"
    return results(root), hit


def main(folder, kills):
    folder.mkdir(parents=True)
    study("launch", space_file(folder), "--root", folder / "warm-up")
    wanted = {search: undisturbed(folder, search) for search in SEARCHES}
    number = hits = 0
    while hits < kills:
        search, blow = list(SEARCHES)[number % 3], BLOWS[number % 5]
        expected, seconds = wanted[search]
        delay = random.Random(number).uniform(0, seconds)
        got, hit = disturbed(folder, search, folder / str(number), blow, delay)
        differing = [name for name in expected if got[name] != expected[name]]
        verdict = f"{differing or 'same'}{'' if hit else ', but too late to count'}"
        print(f"{number}: {search}, {blow} at {delay:.1f} s: {verdict}", flush=True)
        assert not differing
        number, hits = number + 1, hits + hit


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 50)

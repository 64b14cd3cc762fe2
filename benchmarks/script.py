"""The peers as whole programs: Optuna over a space's grid, with MLflow logging each epoch.

python -m benchmarks.script WAY SPACE ROOT DATA_DIR
"""

import math
import multiprocessing
import os
import sys
import time
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean
from threading import Barrier
from typing import NamedTuple

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import mlflow
import optuna
import torch

from benchmarks.peers import TUNED, USUAL, Peer, Style, prepared
from study.space import load_space
from trimsgd import data, devices
from trimsgd.spec import Run
from trimsgd.train.resident import Resident

_TOGETHER = 6
_WAYS = {  # the last three are C's, and use bfloat16 where the device is fast at it
    "A": USUAL,
    "B": TUNED,
    "eager": Style(bfloat16=True),
    "compiled": Style(bfloat16=True, compile=True),
    "vmap": Style(bfloat16=True, compile=True, together=_TOGETHER),
}


class Trained(NamedTuple):
    """Each run's mean test loss, and the seconds of each of their epochs."""

    values: list[float]
    seconds: list[float]


class Trainer:
    """Trains a few trials with one seed, and logs their runs."""

    def __init__(
        self, style: Style, template: Run, dataset: data.DataSpec, root: Path, data_dir: Path
    ) -> None:
        device = devices.resolve(None)[0]
        if style != USUAL:
            devices.prepare(device)
        if not devices.describe(device, 1).fast_bfloat16:
            style = replace(style, bfloat16=False)
        self.style, self.template = style, template
        self.data = prepared(Resident.of(data.load(dataset, data_dir).split("test"), device), style)
        self.client = mlflow.MlflowClient(f"sqlite:///{root}/mlflow.db")

    def __call__(self, points: list[dict], seed: int) -> Trained:
        peer = Peer(
            self.style, [replace(self.template, settings=point, seed=seed) for point in points], self.data
        )
        ids = [self.client.create_run("0").info.run_id for _ in points]
        for run_id, point in zip(ids, points, strict=True):
            self.client.log_batch(run_id, params=[mlflow.entities.Param(k, str(v)) for k, v in point.items()])
        losses, seconds = [], []
        for epoch in range(self.template.epochs):
            began = time.perf_counter()
            curves = peer.advance()
            losses.append(curves["test_loss"])
            for index, run_id in enumerate(ids):
                metrics = [mlflow.entities.Metric(k, v[index], 0, epoch) for k, v in curves.items()]
                self.client.log_batch(run_id, metrics)
            seconds.append(time.perf_counter() - began)
        for run_id in ids:
            self.client.set_terminated(run_id)
        last_tenth = torch.tensor(losses[-math.ceil(len(losses) / 10) :])
        return Trained(last_tenth.mean(0).nan_to_num(math.inf).tolist(), seconds)


_trainer: Trainer


def _start(all_started: Barrier, *arguments: object) -> None:
    global _trainer
    _trainer = Trainer(*arguments)
    all_started.wait()


def _train(points: list[dict], seed: int) -> Trained:
    return _trainer(points, seed)


def main(peer: str, path: str, root: Path, data_dir: Path) -> None:
    space = load_space(path)
    (dataset,), (model,), (optimizer,) = space.datasets, space.models, space.optimizers.values()
    points = [
        dict(zip(optimizer.settings, point, strict=True)) for point in product(*optimizer.settings.values())
    ]
    runs, style = len(points) * space.seeds, _WAYS[peer]
    style = replace(style, together=math.gcd(style.together, len(points) // len(optimizer.settings["lr"])))
    dataset, model = space.dataset(dataset).located(space.folder), space.model(model).model

    root.mkdir(parents=True)
    mlflow.MlflowClient(f"sqlite:///{root}/mlflow.db").search_experiments()  # creates the store
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(storage=f"sqlite:///{root}/optuna.db")
    choices = {
        name: optuna.distributions.CategoricalDistribution(v) for name, v in optimizer.settings.items()
    }
    processes = 1 if peer == "A" else min(runs, len(os.sched_getaffinity(0)))
    arguments = (style, Run(model, optimizer.rule, {}, epochs=space.epochs), dataset, root, data_dir)
    forking = multiprocessing.get_context("fork")
    with forking.Pool(processes, _start, (forking.Barrier(processes), *arguments)) as pool:
        groups = [points[start : start + style.together] for start in range(0, len(points), style.together)]
        jobs = [[pool.apply_async(_train, (group, seed)) for seed in range(space.seeds)] for group in groups]
        later_epochs = []
        for group, by_seed in zip(groups, jobs, strict=True):
            values, seconds = zip(*(job.get() for job in by_seed), strict=True)
            later_epochs += [each for of_seed in seconds for each in of_seed[1:]]
            for point, of_seeds in zip(group, zip(*values, strict=True), strict=True):
                study.enqueue_trial(point)
                study.tell(study.ask(choices), fmean(of_seeds))
    print(f"best: {study.best_value:.4f} at {study.best_params}")
    if later_epochs:
        print(f"pace: {processes * style.together / fmean(later_epochs):.4g} epochs a second")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]))

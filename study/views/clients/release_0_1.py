"""Recognising the MLflow experiments and runs of release 0.1, which carry no ids of today's kind."""

from collections.abc import Container, Mapping
from itertools import count

from mlflow import MlflowClient
from mlflow.entities import Experiment, Run, ViewType

from study.views.runs import training_run_id, training_run_name


def find_experiment(
    client: MlflowClient, experiments: list[Experiment], names: list[str], artifact_location: str | None
) -> Experiment | None:
    """The one of the study `names[0]`. Its runs tell it even if it was renamed and has an empty twin."""
    without_trials = []
    for experiment in sorted(experiments, key=lambda experiment: experiment.name not in names):
        runs = client.search_runs([experiment.experiment_id], "tags.optuna_study != ''", ViewType.ALL, 1)
        if runs and runs[0].data.tags["optuna_study"].startswith(f"{names[0]}/"):
            return experiment
        if not runs and (experiment.name in names or experiment.artifact_location == artifact_location):
            without_trials.append(experiment)
    return min(without_trials, key=lambda experiment: experiment.creation_time or 0, default=None)


def given_name(tags: Mapping[str, str]) -> str | None:
    """What a trial's run was called before any user renamed it."""
    return training_run_name(tags)[:250] if "ledger_key" in tags else None


class EarlierRuns[Entry]:
    """Collects an entry for each run of that release, and gives it the id that the run would have today."""

    def __init__(self) -> None:
        self._plain: dict[str, Entry] = {}
        self._trainings: list[tuple[tuple[bool, bool, int], tuple[str, str, str], Entry]] = []

    def add(self, run: Run, entry: Entry) -> None:
        """Take note of a run, unless it is another tool's."""
        tags = run.data.tags
        if "study.version" not in tags and "study.run" not in tags:
            return
        if "ledger_key" in tags:
            precedence = (tags["current"] != "true", run.info.lifecycle_stage != "active", int(tags["trial"]))
            self._trainings.append((precedence, (tags["cell"], tags["stage"], tags["ledger_key"]), entry))
        else:
            self._plain[tags.get("study.run", run.info.run_id)] = entry  # in a file, our id was MLflow's

    def by_id(self, taken: Container[str]) -> dict[str, Entry]:
        """The entries by id. Trials that share a training take the free ids in the order of their numbers."""
        entries = {run_id: entry for run_id, entry in self._plain.items() if run_id not in taken}
        for _, training, entry in sorted(self._trainings, key=lambda noted: noted[0]):
            ids = (training_run_id(*training, repeat) for repeat in count(1))
            entries[next(run_id for run_id in ids if run_id not in taken and run_id not in entries)] = entry
        return entries

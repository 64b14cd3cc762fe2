"""Studies written through Optuna's interface, to a file or to PostgreSQL alike.

Optuna cannot change or remove a trial that has ended. Where that is needed, the study is written anew under
the same name, with all that users have added to it.
"""

from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from itertools import count
from typing import Any

import optuna
import sqlalchemy
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from study.space.distributions import distribution
from study.views.addresses import Address
from study.views.clients.optuna_notes import TRIAL_ATTRS, Additions, read_additions, save_notes
from study.views.studies import TrackedStudy, TrackedTrial
from trimsgd.spec import fingerprint

_KEPT = "kept"


class OptunaStore:
    """The studies of the address's owner. No other is touched. `pulse` signals headway."""

    def __init__(self, url: str, address: Address, pulse: Callable[[], None]) -> None:
        self._storage = optuna.storages.RDBStorage(url, _engine_options(url))
        self._owner, self._pulse = address.owner, pulse
        self._names: dict[str, str] = {}  # what each `TrackedStudy.name` is called in the store

    def write(self, wanted: TrackedStudy, has_all_trials: bool) -> bool | None:
        """Bring a study in line, and say whether it has changed.

        Returns None, and waits for the rest, if the store has more trials than are known so far.
        """
        study, keeper = self._find(wanted), self._load(_keeper_name(wanted))
        trials = study.get_trials(deepcopy=False) if study else []
        if len(trials) > len(wanted.trials) and not has_all_trials:
            return None
        if study is None or keeper or not _can_become(study, trials, wanted):
            self._rewrite(study, wanted)
            return True
        return self._extend(study, trials, wanted)

    def close(self) -> None:
        """Put the trials that are still running back to waiting."""
        for name in self._names.values():
            study_id = self._storage.get_study_id_from_name(name)
            for trial in self._storage.get_all_trials(study_id, False, [TrialState.RUNNING]):
                trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)
                self._storage.set_trial_state_values(trial_id, TrialState.WAITING)

    def _load(self, name: str) -> optuna.Study | None:
        try:
            return optuna.load_study(study_name=name, storage=self._storage)
        except KeyError:
            return None

    def _find(self, wanted: TrackedStudy) -> optuna.Study | None:
        """The study with the wanted labels, unless a user has added trials: it is theirs from then on."""
        known = self._load(self._names.get(wanted.name, wanted.name))
        if known and known.user_attrs.items() >= wanted.labels.items() and _has_only_our_trials(known):
            self._names[wanted.name] = known.study_name
            return known
        cell = {label: value for label, value in wanted.labels.items() if label != "suffix"}
        earlier = None
        for listed in self._storage.get_all_studies():
            study = self._load(listed.study_name) if listed.user_attrs.items() >= cell.items() else None
            if study is None or not _has_only_our_trials(study):
                continue
            if listed.user_attrs.get("suffix") == wanted.labels["suffix"]:
                self._names[wanted.name] = study.study_name
                return study
            if listed.system_attrs.get("study:folder", "") == self._owner and _is_from_0_1(study, wanted):
                earlier = study
        return earlier

    def _rewrite(self, old: optuna.Study | None, wanted: TrackedStudy) -> None:
        """A study without trials keeps the users' additions meanwhile, so that a kill loses none.

        It also keeps SQLite from giving the new study the old one's id, by which the dashboard caches.
        """
        keeper = self._load(_keeper_name(wanted))
        if keeper and _KEPT in keeper.user_attrs:
            additions = Additions(**keeper.user_attrs[_KEPT])
        elif old:
            additions = read_additions(self._storage, old, wanted)
            keeper = self._create(_keeper_name(wanted), wanted)
            keeper.set_user_attr(_KEPT, asdict(additions))
        else:
            additions = Additions(wanted.name)
        if old:
            optuna.delete_study(study_name=old.study_name, storage=self._storage)

        study = self._create(self._free_name(additions.name, wanted), wanted)
        self._names[wanted.name] = study.study_name
        for key, value in {**wanted.labels, **additions.study_attrs}.items():
            study.set_user_attr(key, value)
        self._extend(study, [], wanted, additions)
        save_notes(self._storage, study, additions)
        if keeper:
            optuna.delete_study(study_name=keeper.study_name, storage=self._storage)

    def _free_name(self, name: str, wanted: TrackedStudy) -> str:
        """`name`, or one like it. An empty study of that name is what a kill has left of ours."""
        for number in count(1):
            choice = name if number == 1 else f"{name} ({number})"
            taken = self._load(choice)
            if taken is None or (not taken.trials and taken.user_attrs.items() <= wanted.labels.items()):
                break
        return choice

    def _create(self, name: str, wanted: TrackedStudy) -> optuna.Study:
        return optuna.create_study(
            storage=self._storage, study_name=name, direction=wanted.direction, load_if_exists=True
        )

    def _extend(
        self,
        study: optuna.Study,
        stored: list[FrozenTrial],
        wanted: TrackedStudy,
        additions: Additions | None = None,
    ) -> bool:
        """Carry on the trials that have not ended, and add the new ones."""
        if study.metric_names != [wanted.metric]:  # the dashboard drops them when it renames a study
            study.set_metric_names([wanted.metric])
        for name in wanted.fixed.keys() - study.user_attrs.keys():
            study.set_user_attr(name, wanted.fixed[name])
        study_id = self._storage.get_study_id_from_name(study.study_name)
        unfinished = [trial for trial in stored if not trial.state.is_finished()]
        for trial in unfinished:
            trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)
            self._carry_on(trial_id, trial, wanted.trials[trial.number])
        for number in range(len(stored), len(wanted.trials)):
            self._pulse()
            users_attrs = additions.trial_attrs.get(str(number), {}) if additions else {}
            study.add_trial(_frozen(wanted.trials[number], wanted, users_attrs))
        return len(stored) < len(wanted.trials)

    def _carry_on(self, trial_id: int, stored: FrozenTrial, wanted: TrackedTrial) -> None:
        self._pulse()
        if stored.state == TrialState.WAITING:
            self._storage.set_trial_state_values(trial_id, TrialState.RUNNING)
        for step, value in enumerate(wanted.curve):
            if stored.intermediate_values.get(step) != value:
                self._storage.set_trial_intermediate_value(trial_id, step, value)
        for key, attr in wanted.attrs.items():
            if stored.user_attrs.get(key) != attr:
                self._storage.set_trial_user_attr(trial_id, key, attr)
        if wanted.state != "RUNNING":
            values = None if wanted.value is None else [wanted.value]
            self._storage.set_trial_state_values(trial_id, TrialState[wanted.state], values)


def _can_become(study: optuna.Study, stored: list[FrozenTrial], wanted: TrackedStudy) -> bool:
    """Whether the stored trials lead to the wanted ones without a change to what is settled."""
    if "suffix" not in study.user_attrs or len(stored) > len(wanted.trials):
        return False
    for have, want in zip(stored, wanted.trials, strict=False):
        if (have.params, have.distributions) != (want.params, _distributions(wanted)):
            return False
        if have.state.is_finished():
            attrs = {key: value for key, value in have.user_attrs.items() if key in TRIAL_ATTRS}
            held = (have.state.name, have.value, attrs, have.intermediate_values)
            if held != (want.state, want.value, want.attrs, dict(enumerate(want.curve))):
                return False
        elif want.state != "RUNNING" and len(have.intermediate_values) > len(want.curve):
            return False
    return True


def _frozen(trial: TrackedTrial, study: TrackedStudy, users_attrs: dict[str, Any]) -> FrozenTrial:
    frozen = optuna.create_trial(
        state=TrialState[trial.state],
        value=trial.value,
        params=trial.params,
        distributions=_distributions(study),
        user_attrs={**users_attrs, **trial.attrs},
        intermediate_values=dict(enumerate(trial.curve)),
    )
    frozen.datetime_start = datetime.fromtimestamp(trial.started)
    if frozen.state.is_finished():
        frozen.datetime_complete = datetime.fromtimestamp(trial.ended)
    return frozen


def _distributions(study: TrackedStudy) -> dict[str, BaseDistribution]:
    return {name: distribution(axis) for name, axis in study.axes.items()}


def _has_only_our_trials(study: optuna.Study) -> bool:
    return all("mlflow_filter" in trial.user_attrs for trial in study.get_trials(deepcopy=False))


def _is_from_0_1(study: optuna.Study, wanted: TrackedStudy) -> bool:
    """Whether release 0.1 wrote this study for the same domains, with the same first run."""
    trials = study.get_trials(deepcopy=False)
    if "suffix" in study.user_attrs or not trials:
        return False
    cell = [wanted.labels[label] for label in ("dataset", "model", "optimizer")]
    point = fingerprint(wanted.labels["mlflow_experiment"], cell, trials[0].params)
    trial_id = fingerprint(fingerprint(point, 1), [wanted.first_run])[:16]
    return trial_id in trials[0].user_attrs["mlflow_filter"] and all(
        name in wanted.declared and distribution(wanted.declared[name]) == stored
        for name, stored in trials[0].distributions.items()
    )


def _keeper_name(wanted: TrackedStudy) -> str:
    return f"{wanted.name} (being rewritten)"


def _engine_options(url: str) -> dict[str, Any]:
    """With libpq's time limits, a connection to a host that has gone fails and is made anew."""
    limits = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 30_000}
    libpq = sqlalchemy.make_url(url).get_driver_name().startswith("psycopg")
    return {"pool_pre_ping": True, "connect_args": limits if libpq else {}}

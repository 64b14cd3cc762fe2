"""What users add to an Optuna study, carried over when it is written anew."""

import re
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial

from study.views.studies import TrackedStudy

TRIAL_ATTRS = ("status", "winner", "search", "seeds", "mlflow_filter", "error", "mlflow_run_ids")
"""The user attributes that we give trials, or gave them in release 0.1."""


@dataclass
class Additions:
    """A study's name, notes and user attributes, ready for JSON. Those of trials are by the new number."""

    name: str
    note: str = ""
    study_attrs: dict[str, Any] = field(default_factory=dict)
    trial_notes: dict[str, str] = field(default_factory=dict)
    trial_attrs: dict[str, dict[str, Any]] = field(default_factory=dict)


def read_additions(storage: RDBStorage, study: optuna.Study, wanted: TrackedStudy) -> Additions:
    """What was added to a trial that `wanted` no longer has goes into the study's note."""
    default_name = re.escape(wanted.name.rpartition("/")[0]) + "/[0-9a-f]{8}"
    name = wanted.name if re.fullmatch(default_name, study.study_name) else study.study_name
    additions = Additions(name, study_attrs=study.user_attrs)
    notes = _read_notes(storage, study)
    paragraphs = [notes.get(None, "")]
    free_numbers = list(range(len(wanted.trials)))
    for trial in study.get_trials(deepcopy=False):
        note = notes.get(trial.number, "")
        attrs = {key: value for key, value in trial.user_attrs.items() if key not in TRIAL_ATTRS}
        number = next((number for number in free_numbers if _is_same(trial, wanted, number)), None)
        if number is not None:
            free_numbers.remove(number)
            additions.trial_notes[str(number)], additions.trial_attrs[str(number)] = note, attrs
        elif note or attrs:
            paragraphs.append(
                f"On the former trial {trial.number}, {trial.params}: {note} {attrs or ''}".strip()
            )
    additions.note = "\n\n".join(filter(None, paragraphs))
    return additions


def save_notes(storage: RDBStorage, study: optuna.Study, additions: Additions) -> None:
    """Give the study and its trials their notes."""
    notes = {int(number): note for number, note in additions.trial_notes.items() if note}
    if notes or additions.note:
        from optuna_dashboard import save_note

        save_note(study, additions.note)
        for number, note in notes.items():
            save_note(_trial(storage, study, number), note)


def _read_notes(storage: RDBStorage, study: optuna.Study) -> dict[int | None, str]:
    """The dashboard's notes by trial number, and the study's under None."""
    study_id = storage.get_study_id_from_name(study.study_name)
    if all(key.startswith("study:") for key in storage.get_study_system_attrs(study_id)):
        return {}  # which spares importing the dashboard
    from optuna_dashboard import get_note

    numbers = range(storage.get_n_trials(study_id))
    return {None: get_note(study)} | {number: get_note(_trial(storage, study, number)) for number in numbers}


def _trial(storage: RDBStorage, study: optuna.Study, number: int) -> optuna.Trial:
    study_id = storage.get_study_id_from_name(study.study_name)
    return optuna.Trial(study, storage.get_trial_id_from_study_id_trial_number(study_id, number))


def _is_same(stored: FrozenTrial, wanted: TrackedStudy, number: int) -> bool:
    trial = wanted.trials[number]
    in_same_search = stored.user_attrs.get("search", 0) == trial.attrs["search"]
    return in_same_search and all(
        stored.params.get(name, value) == value for name, value in trial.params.items()
    )

"""Finding a study's MLflow experiment, whatever has been done to it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType

from study.views.clients import release_0_1
from study.views.process import StoreError
from trimsgd.spec import fingerprint

_STUDY = "study.id"
_TAGS = {"study.view": "true", "mlflow.experimentKind": "custom_model_development"}


def all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    """Every result of one of the client's searches."""
    token = None
    while True:
        page = search(page_token=token, max_results=1000)
        yield from page
        if not (token := page.token):
            return


def open_experiment(client: MlflowClient, name: str, artifact_location: str | None) -> Experiment:
    """The experiment of the study `name`: created if it is missing, and restored if it was deleted."""
    study_id = fingerprint(name)
    ours = "tags.`study.view` = 'true'"
    experiments = list(all_pages(partial(client.search_experiments, ViewType.ALL, filter_string=ours)))
    found = next((one for one in experiments if one.tags.get(_STUDY) == study_id), None)
    choices = [name, f"{name} (study)"]  # the second is for when another tool has taken the first
    if found is None:
        untagged = [one for one in experiments if _STUDY not in one.tags]
        found = release_0_1.find_experiment(client, untagged, choices, artifact_location)
    if found is None:
        free = next((choice for choice in choices if client.get_experiment_by_name(choice) is None), None)
        if free is None:
            raise StoreError(f"another experiment is called {name!r}; give the study another name")
        return client.get_experiment(
            client.create_experiment(free, artifact_location, _TAGS | {_STUDY: study_id})
        )
    if found.lifecycle_stage != "active":
        client.restore_experiment(found.experiment_id)
    if _STUDY not in found.tags:
        client.set_experiment_tag(found.experiment_id, _STUDY, study_id)
    return found

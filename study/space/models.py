"""The `models` section of a space."""

from dataclasses import replace

from study.space import keywords, values
from study.space.nodes import Node, shown
from study.space.optimizers import labelled
from study.space.schema import Model
from study.space.search import Search
from trimsgd.settings import MODELS
from trimsgd.spelling import find, suggest


def read_models(node: Node, search: Search) -> dict[str, Model]:
    """Each label's model. A plain list has built-in names or references, which are their own labels."""
    if not isinstance(node.value, dict):
        typed = {values.text(item, "models"): item for item in values.items(node, "models")}
        names = (_model(item, "models", text) for text, item in typed.items())
        return {name: Model(model=name) for name in names}
    models = {}
    for label, entry in labelled(node, "models").items():
        key = f"models.{label}"
        if not (entry.empty or isinstance(entry.value, dict)):
            entry = replace(entry, value={"model": entry})
        given = dict(entry.value) if isinstance(entry.value, dict) else {}
        if named := given.pop("model", None):
            name = _model(named, f"{key}.model", values.text(named, f"{key}.model"))
        elif ":" in label or find(label, MODELS):
            label = name = _model(entry, "models", label)
        else:
            entry.refuse(
                key, f"`{shown(label)}` names no model, so it needs `model:`. {suggest(label, MODELS)}"
            )
        if name in MODELS:
            given = values.fields(replace(entry, value=given), key, ("model", *MODELS[name]))
        for argument, value in given.items():
            keywords.check_name(argument, value, key)
        declared = MODELS.get(name, {})
        domains = {
            own: keywords.domain(value, f"{key}.{own}", declared.get(own), search)
            for own, value in given.items()
        }
        models[label] = Model(model=name, settings=domains)
    return models


def _model(node: Node, key: str, typed: str) -> str:
    if ":" in typed or typed.endswith(".py"):
        return values.reference(node, key, typed)
    return values.word(replace(node, value=typed), key, MODELS)

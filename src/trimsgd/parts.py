"""From the names in a recipe, built-in or the user's own, to a network and a rule."""

import torch
from torch import nn

from trimsgd.errors import InputError
from trimsgd.feed import Resident
from trimsgd.models import Network
from trimsgd.own.module import ModuleNetwork
from trimsgd.own.optimizer import keywords_of
from trimsgd.own.references import is_reference, load
from trimsgd.rules import RULES, Rule
from trimsgd.settings import Pack
from trimsgd.spelling import suggest
from trimsgd.step import Net


def network_of(pack: Pack, data: Resident) -> Net:
    """The pack's model, for this data."""
    recipe, shape = pack.recipe, data.train_x.shape[1:]
    if not is_reference(recipe.model):
        return Network.named(recipe.model, shape, data.classes)
    (run,) = pack.runs
    kind = load(recipe.model, recipe.model_source, nn.Module)
    return ModuleNetwork(kind, shape, data.classes, run.seed, data.train_x.device)


def rule_of(pack: Pack) -> tuple[Rule, type | None]:
    """The pack's rule; or a blank one, and the class of the `torch.optim.Optimizer` that stands in for it."""
    name = pack.recipe.rule
    kind = (
        load(name, pack.recipe.rule_source, torch.optim.Optimizer, Rule)
        if is_reference(name)
        else RULES[name]
    )
    its_own = kind.options if issubclass(kind, Rule) else keywords_of(kind)
    for shared in ("noise", "trim"):
        if shared in its_own and any(getattr(run, shared) for run in pack.runs):
            raise InputError(
                f"`{shared}` in a space is the study's own setting, and never reaches {kind.__name__}'s "
                "keyword of that name. Rename the keyword."
            )
    if not issubclass(kind, Rule):
        return Rule(), kind
    for option in {option for run in pack.runs for option in run.options} - kind.options.keys():
        raise InputError(f"{kind.__name__} has no option `{option}`. {suggest(option, kind.options)}")
    return kind(), None

"""Checks of a rule's or an optimizer's settings, and the habits that only stepping it can show."""

import warnings
from dataclasses import replace
from typing import Any

from torch import nn

from trimsgd.errors import InputError
from trimsgd.rules import construction
from trimsgd.rules.coefficients import check_options
from trimsgd.rules.rule import Rule
from trimsgd.rules.torch_update import names_decay
from trimsgd.settings import FOR_RULE, SETTINGS
from trimsgd.spec import Pack, Run, Traits, is_reference
from trimsgd.train import pieces
from trimsgd.train.learner import optimizer_keywords
from trimsgd.train.probe.brief import alike, gap, trained, vector, with_settings
from trimsgd.train.resident import Resident, inputs
from trimsgd.train.training import Training

_PLAIN = Traits(route="plain")
_HABIT_EPOCHS = 4  # enough steps for an optimizer that looks at curvature on every tenth


def check_settings(run: Run, data: Resident) -> None:
    """Refuse a setting that would not reach whoever it is meant for."""
    if not is_reference(run.rule):
        return
    pieces.load_code(run)
    kind = pieces.rule_of(run)
    its_own = kind.options if issubclass(kind, Rule) else construction.keywords_of(kind)
    for name in SETTINGS.keys() & its_own.keys() - {"lr", "weight_decay"}:
        if run[name] != SETTINGS[name].default and FOR_RULE + name not in run.settings:
            raise InputError(
                f"`{name}` in a space is the study's own setting, and never reaches {kind.__name__}'s "
                f"keyword "
                f"of that name. Set that one as `{FOR_RULE}{name}`, instead or as well."
            )
    if issubclass(kind, Rule):
        check_options(kind, run)
        return

    def build(keywords: dict[str, Any]) -> object:
        module = pieces.module_of(run, data.form).to(data.device)
        if any(map(nn.parameter.is_lazy, module.parameters())):
            module(inputs(data.train_x[:2]))
        return construction.construct(kind, module, keywords | {"lr": run["lr"]}, spare_vectors=False)

    construction.check_keywords(kind, optimizer_keywords(run, kind, total_steps=100), build)


def habits(run: Run, data: Resident) -> Traits:
    """The fastest route, with what is known of the optimizer before that is tried."""
    pieces.load_code(run)
    kind = pieces.rule_of(run)
    if issubclass(kind, Rule):
        return Traits(default_lr=kind.options.get("lr"))
    if not is_reference(run.rule):
        return Traits(route="shared")
    keywords = optimizer_keywords(run, kind, total_steps=100)
    classes = [kind, *(value for value in keywords.values() if isinstance(value, type))]
    rates = (construction.keywords_of(each).get("lr") for each in classes)
    traits = replace(
        _PLAIN, default_lr=next((float(rate) for rate in rates if type(rate) in (int, float) and rate), None)
    )
    takes_module = construction.takes_module(kind)
    may_pass_decay = construction.takes_any_keyword(kind) and not names_decay(kind, keywords)

    if not kind.__module__.startswith("torch.optim"):
        traits = replace(traits, needs_graph=_needs_graph(replace(run, epochs=_HABIT_EPOCHS), data))
    if may_pass_decay:
        traits = replace(traits, takes_decay=_passes_decay_on(run, data, traits))
    if traits.needs_graph:
        return replace(traits, obstacle="its optimizer differentiates gradients")
    if takes_module:
        return replace(traits, obstacle="its optimizer holds the module")
    return replace(traits, route="shared")


def _needs_graph(run: Run, data: Resident) -> bool:
    """Whether it fails, or trains otherwise, unless its gradients can be differentiated."""

    def attempt(needs_graph: bool) -> Training | Exception:
        try:
            with warnings.catch_warnings(action="ignore"):
                return trained(Pack((run,), replace(_PLAIN, needs_graph=needs_graph)), data)
        except InputError:
            raise
        except Exception as error:
            return error

    without, with_graph = attempt(False), attempt(True)
    if isinstance(with_graph, Exception):
        return False
    if isinstance(without, Exception):
        return True
    start = vector(Training(without.pack, data).route.weights(0))
    return gap(without, with_graph, start) > 1e-2


def _passes_decay_on(run: Run, data: Resident, traits: Traits) -> bool:
    """Whether `weight_decay`, given through `**keywords`, changes its steps."""
    packs = (
        Pack((with_settings(run, weight_decay=decay),), replace(traits, takes_decay=True))
        for decay in (0.0, 0.5)
    )
    try:
        return not alike(*(trained(pack, data) for pack in packs))
    except TypeError:
        return False


def check_effect(plain: Training) -> None:
    """Refuse a user's rule that moves no weight, and an optimizer that would ignore its schedule."""
    (run,), data = plain.pack.runs, plain.data
    if not is_reference(run.rule):
        return
    kind = pieces.rule_of(run)
    is_scheduled = run["lr_schedule"] != "constant" or run["warmup"] > 0
    if not issubclass(kind, Rule) and not is_scheduled:
        return

    def moves(training: Training) -> bool:
        start = Training(training.pack, data).route.weights(0)
        return not vector(start).equal(vector(training.weights[0]))

    if issubclass(kind, Rule):
        if not moves(plain) and not moves(
            trained(replace(plain.pack, runs=(with_settings(run, lr=1.0),)), data)
        ):
            raise InputError(
                f"{kind.__name__} leaves the weights as they were. Change `w` in place, as by `w.sub_(...)`."
            )
        return
    steady, falling = (
        trained(replace(plain.pack, runs=(with_settings(run, lr_schedule=schedule, warmup=0.0),)), data)
        for schedule in ("constant", "linear")
    )
    if vector(steady.weights[0]).equal(vector(falling.weights[0])) and moves(steady):
        setting = "warmup" if run["lr_schedule"] == "constant" else "lr_schedule"
        raise InputError(
            f"{kind.__name__} ignores `{setting}: {run[setting]}`. "
            'Read the rate from `group["lr"]` at every step.'
        )

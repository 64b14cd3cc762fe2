"""Checks of a rule's or an optimizer's settings, and the habits that only stepping it can show."""

import warnings
from collections.abc import Sequence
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
from trimsgd.train.plain import PlainLoop
from trimsgd.train.probe.brief import alike, gap, trained, vector, with_settings
from trimsgd.train.resident import Resident, inputs
from trimsgd.train.training import Training
from trimsgd.train.twins import has_twin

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
        return construction.construct(
            kind, module, keywords | {"lr": run["lr"]}, spare_vectors=False, trainable_only=True
        )

    construction.check_keywords(kind, optimizer_keywords(run, kind, total_steps=100), build)


def habits(run: Run, data: Resident) -> Traits:
    """What the plain loop has to know of the optimizer."""
    pieces.load_code(run)
    kind = pieces.rule_of(run)
    if issubclass(kind, Rule):
        return Traits(default_lr=kind.options.get("lr"))
    if not is_reference(run.rule):
        return Traits()
    keywords = optimizer_keywords(run, kind, total_steps=100)
    classes = [kind, *(value for value in keywords.values() if isinstance(value, type))]
    rates = (construction.keywords_of(each).get("lr") for each in classes)
    traits = replace(
        _PLAIN, default_lr=next((float(rate) for rate in rates if type(rate) in (int, float) and rate), None)
    )
    may_pass_decay = construction.takes_any_keyword(kind) and not names_decay(kind, keywords)

    if not kind.__module__.startswith("torch.optim"):
        run = with_settings(run, weight_decay=0.0)  # until it is known who applies it
        traits = _with_what_it_needs(replace(run, epochs=_HABIT_EPOCHS), data, traits)
        traits = replace(traits, assigns_rate=_assigns_rate(run, data, traits))
    if may_pass_decay:
        traits = replace(traits, takes_decay=_passes_decay_on(run, data, traits))
    return traits


def at_best(traits: Traits, runs: Sequence[Run]) -> Traits:
    """`traits` with the fastest route that the optimizer of these runs allows, whatever their model."""
    pieces.load_code(runs[0])
    kind = pieces.rule_of(runs[0])
    if issubclass(kind, Rule) or all(has_twin(run, kind) for run in runs):
        return replace(traits, route="fused", obstacle="")
    if traits.needs_graph:
        return replace(traits, route="plain", obstacle="its optimizer differentiates gradients")
    if construction.takes_module(kind):
        return replace(traits, route="plain", obstacle="its optimizer holds the module")
    return replace(traits, route="shared", obstacle="its optimizer is no `Rule`")


def _with_what_it_needs(run: Run, data: Resident, traits: Traits) -> Traits:
    """Whether frozen parameters break it, and whether it fails or trains otherwise unless its gradients can
    be differentiated. If nothing helps, the plain loop will show its error."""

    def attempt(**needs: Any) -> Training | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                return trained(Pack((run,), replace(traits, **needs)), data)
        except InputError:
            raise
        except Exception:
            return None

    for trainable_only in (False, True):
        without, with_graph = (
            attempt(trainable_only=trainable_only, needs_graph=graph) for graph in (False, True)
        )
        if without and with_graph:
            start = vector(Training(without.pack, data).route.weights(0))
            return (with_graph if gap(without, with_graph, start) > 1e-2 else without).pack.traits
        if works := without or with_graph:
            return works.pack.traits
    return traits


def _assigns_rate(run: Run, data: Resident, traits: Traits) -> bool:
    """Whether its groups end at the same rates, whichever schedule has scaled them."""

    def last_rates(schedule: str) -> list[float]:
        route = trained(Pack((with_settings(run, lr_schedule=schedule, warmup=0.0),), traits), data).route
        assert isinstance(route, PlainLoop)
        stepper: Any = route.learners[0].update.stepper
        return [float(group.get("lr") or 0) for group in stepper.param_groups]

    return last_rates("linear") == last_rates("constant")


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
    """Refuse a user's rule that moves no weight, and an optimizer that would ignore a setting."""
    (run,), data = plain.pack.runs, plain.data
    if not is_reference(run.rule):
        return
    kind = pieces.rule_of(run)
    if run["decay_on"] == "matrices" and run["weight_decay"] and _decays_vectors_anyway(plain):
        raise InputError(f'{kind.__name__} ignores `decay_on`. Read the decay from `group["weight_decay"]`.')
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


def _decays_vectors_anyway(plain: Training) -> bool:
    (run,), data = plain.pack.runs, plain.data
    runs = (with_settings(run, weight_decay=0.5, decay_on=which) for which in ("all", "matrices"))
    everywhere, sparing = (trained(replace(plain.pack, runs=(each,)), data) for each in runs)
    assert isinstance(plain.route, PlainLoop)
    has_vectors = any(p.ndim <= 1 and p.requires_grad for p in plain.route.learners[0].parameters)
    return has_vectors and vector(everywhere.weights[0]).equal(vector(sparing.weights[0]))

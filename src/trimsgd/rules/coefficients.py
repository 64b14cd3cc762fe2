"""Running a `Rule`: the numbers that it gets at each step, and one update with them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trimsgd.errors import InputError
from trimsgd.rules.rule import Named, Rule
from trimsgd.settings import STEPS
from trimsgd.spec import Run
from trimsgd.spelling import suggest

_DECAY = "gradient's decay"  # no option can have this name


def check_options(kind: type[Rule], run: Run) -> None:
    """Refuse an option that the rule lacks, and the lack of one that has no default."""
    for name, value in run.options.items():
        if name not in kind.options:
            raise InputError(f"{kind.__name__} has no option `{name}`. {suggest(name, kind.options)}")
        if isinstance(value, str) and value != STEPS:
            raise InputError(f"A Rule's options are numbers, but `{name}` of {kind.__name__} is {value!r}.")
    for name, default in kind.options.items():
        if default is None and name not in run.options and name not in ("lr", "weight_decay"):
            raise InputError(f"The option `{name}` of {kind.__name__} has no default. Set it in the space.")


def inner_steps(rule: Rule, run: Run) -> int:
    """After how many updates `outer` is due; 0 for a rule without an inner loop."""
    count = run.options.get("inner_steps", rule.options.get("inner_steps")) or 0
    if "inner_steps" in rule.options and (count != int(count) or int(count) < 1):
        raise InputError(f"`inner_steps` must be a whole number from 1, not {count}.")
    return int(count)


def coefficients(
    rule: Rule, runs: Sequence[Run], rates: Tensor, signs: Tensor, epoch: int
) -> tuple[tuple[str, ...], Tensor]:
    """The names of an epoch's coefficients, and their values as [steps, kinds, names, runs, 1, 1].

    `rates` and the `signs` of the normal numbers are [steps, runs]. The first kind is for matrices and the
    last for vectors; they are one and the same unless a run has `decay_on: matrices`.
    """
    steps = len(rates)
    total = steps * runs[0].epochs

    def by_run(values: list) -> Tensor:
        return torch.tensor([total if value == STEPS else value for value in values], dtype=torch.float64)

    h = {
        name: by_run([run.options.get(name, default or 0) for run in runs])
        for name, default in rule.options.items()
    }
    h["lr"] = rates
    h["t"] = torch.arange(epoch * steps, (epoch + 1) * steps, dtype=torch.float64)[:, None]
    h.setdefault("total_steps", by_run([total] * len(runs)))
    decays = [by_run([run["weight_decay"] for run in runs])]
    if any(run["decay_on"] == "matrices" for run in runs):
        decays.append(decays[0] * by_run([run["decay_on"] == "all" for run in runs]))

    kinds = []
    for decay in decays:
        if "weight_decay" in rule.options:
            named = dict(rule.coefficients(h | {"weight_decay": decay}))
        else:
            named = dict(rule.coefficients(h))
            if decays[0].any():
                named[_DECAY] = decay
        if rule.normals:
            named["sign"] = signs
        kinds.append(torch.stack([values.expand(steps, len(runs)) for values in named.values()], 1))
    return tuple(named), torch.stack(kinds, 1)[..., None, None].float()


def for_weight(names: Sequence[str], row: Tensor, shape: Sequence[int]) -> dict[str, Tensor]:
    """From one step's row of `coefficients`, those for a parameter of that shape."""
    return dict(zip(names, row[0 if len(shape) > 1 else -1].unbind(), strict=True))


def apply(rule: Rule, w: Tensor, g: Tensor, state: Named, c: Named, normals: Tensor | None) -> None:
    """One update of one weight."""
    if _DECAY in c:
        g = g.addcmul(w, c[_DECAY])
    if normals is not None:
        c = {**c, "z": normals * c["sign"]}
    rule.update(w, g, state, c)

"""The update rules. Each is written once, for one weight tensor with the pack's runs on its first axis."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

Named = Mapping[str, Tensor]


@dataclass(frozen=True)
class Rule:
    """An update rule for packs.

    `start(w)` gives the state that goes with a weight tensor, and `update(w, g, state, c)` changes `w` and
    that state in place. `c` holds a number per run, shaped to broadcast against `w`, for each name that
    `coefficients(h)` returns. That runs once an epoch, in float64, on `h`: `lr`, the rule's own settings,
    and `t`, the number of steps taken before each step.

    With `normals`, `c["z"]` is standard normal noise in the shape of `w`. A rule with an inner loop has
    `outer(w, state, c)` called after every `inner_steps` updates, and names the state to evaluate at.
    """

    start: Callable[[Tensor], Named]
    update: Callable[[Tensor, Tensor, Named, Named], None]
    coefficients: Callable[[Named], Named] = dict
    normals: bool = False
    outer: Callable[[Tensor, Named, Named], None] | None = None
    evaluate_at: str | None = None


def _state(*zeros: str, copies: tuple[str, ...] = ()) -> Callable[[Tensor], Named]:
    return lambda w: {name: torch.zeros_like(w) for name in zeros} | {name: w.clone() for name in copies}


def _sgd(w: Tensor, g: Tensor, state: Named, c: Named) -> None:
    """Heavy-ball momentum, as in `torch.optim.SGD`: v ← mv + g, w ← w - ηv."""
    w.addcmul_(state["v"].mul_(c["momentum"]).add_(g), c["lr"], value=-1)


def _rmsprop_coefficients(h: Named) -> Named:
    return {"lr": h["lr"], "alpha": h["alpha"], "rest": 1 - h["alpha"], "eps": h["eps"]}


def _rmsprop(w: Tensor, g: Tensor, state: Named, c: Named) -> None:
    """As in `torch.optim.RMSprop`: s ← αs + (1 - α)g², w ← w - ηg/(√s + ε)."""
    square = state["s"].mul_(c["alpha"]).addcmul_(g * c["rest"], g)
    w.addcdiv_(g * c["lr"], square.sqrt().add_(c["eps"]), value=-1)


def _adam_coefficients(h: Named) -> Named:
    first, second = 1 - h["beta1"] ** (h["t"] + 1), (1 - h["beta2"] ** (h["t"] + 1)).sqrt()
    return {
        "rate": h["lr"] * second / first,
        "eps": h["eps"] * second,
        "beta1": h["beta1"],
        "rest1": 1 - h["beta1"],
        "beta2": h["beta2"],
        "rest2": 1 - h["beta2"],
    }


def _adam(w: Tensor, g: Tensor, state: Named, c: Named) -> None:
    """Adam (Kingma and Ba 2015), with both bias corrections folded into the rate and ε.

    m ← β₁m + (1 - β₁)g,  s ← β₂s + (1 - β₂)g²,  w ← w - η·m̂/(√ŝ + ε)
    """
    mean = state["m"].mul_(c["beta1"]).addcmul_(g, c["rest1"])
    square = state["s"].mul_(c["beta2"]).addcmul_(g * c["rest2"], g)
    w.addcdiv_(mean * c["rate"], square.sqrt().add_(c["eps"]), value=-1)


def _accelerated_coefficients(h: Named) -> Named:
    beta = h["c"] ** 2 * h["xi"] / h["kappa"]
    return {
        "lr": h["lr"],
        "beta": beta,
        "long": beta * h["lr"] * h["kappa"] / h["c"],
        "pull": beta / (h["c"] + beta),
    }


def _accelerated(w: Tensor, g: Tensor, state: Named, c: Named) -> None:
    """Accelerated SGD (Kidambi et al. 2018), with β = c²ξ/κ and ζ = c/(c + β).

    m ← (1 - β)m + β(w - (ηκ/c)g),  w ← ζ(w - ηg) + (1 - ζ)m
    """
    average = state["m"].lerp_(w, c["beta"]).addcmul_(g, c["long"], value=-1)
    w.addcmul_(g, c["lr"], value=-1).lerp_(average, c["pull"])


def _entropy_coefficients(h: Named) -> Named:
    return {
        "lr": h["lr"],
        "momentum": h["momentum"],
        "inner_lr": h["inner_lr"],
        "scope": (1e-4 * 1.001 ** (h["t"] // h["inner_steps"])).clamp(max=1),
        "heat": h["thermal_noise"] * (2 * h["inner_lr"]).sqrt(),
    }


def _entropy_inner(y: Tensor, g: Tensor, state: Named, c: Named) -> None:
    """A Langevin step of Entropy-SGD (Chaudhari et al. 2017), tied to x with strength γ.

    v ← mv + g,  y ← y - h(g + mv + γ(y - x)) - ε·√(2h)·z,  μ ← 0.75μ + 0.25y
    """
    velocity = state["v"].mul_(c["momentum"]).add_(g)
    direction = (y - state["x"]).mul_(c["scope"]).add_(g).addcmul_(velocity, c["momentum"])
    y.addcmul_(direction, c["inner_lr"], value=-1).addcmul_(c["z"], c["heat"], value=-1)
    state["mu"].lerp_(y, 0.25)


def _entropy_outer(y: Tensor, state: Named, c: Named) -> None:
    """G = x - μ,  V ← mV + G,  x ← x - η(G + mV); the next inner loop starts at y = μ = x and v = 0."""
    gap = state["x"] - state["mu"]
    velocity = state["V"].mul_(c["momentum"]).add_(gap)
    x = state["x"].addcmul_(gap.addcmul_(velocity, c["momentum"]), c["lr"], value=-1)
    y.copy_(x)
    state["mu"].copy_(x)
    state["v"].zero_()


RULES: Mapping[str, Rule] = {
    "sgd": Rule(_state("v"), _sgd),
    "rmsprop": Rule(_state("s"), _rmsprop, _rmsprop_coefficients),
    "adam": Rule(_state("m", "s"), _adam, _adam_coefficients),
    "acc-sgd": Rule(_state(copies=("m",)), _accelerated, _accelerated_coefficients),
    "entropy-sgd": Rule(
        _state("v", "V", copies=("x", "mu")),
        _entropy_inner,
        _entropy_coefficients,
        normals=True,
        outer=_entropy_outer,
        evaluate_at="x",
    ),
}

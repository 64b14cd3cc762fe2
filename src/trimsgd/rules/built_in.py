"""The built-in rules. Each is written once, for one weight tensor with the pack's runs on its first axis."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from trimsgd import settings
from trimsgd.rules.rule import Named, Rule


def _defaults(rule: str) -> dict[str, Any]:
    return {name: option.default for name, option in settings.RULES[rule].options.items()}


class SGD(Rule):
    """Heavy-ball momentum, as in `torch.optim.SGD`: v ← mv + g, w ← w - ηv.

    With `nesterov`, w ← w - η(g + mv).
    """

    options = _defaults("sgd")

    def start(self, w: Tensor) -> Named:
        return {"v": torch.zeros_like(w)}

    def coefficients(self, h: Named) -> Named:
        wanted = ["lr", "momentum", "nesterov"] if h["nesterov"].any() else ["lr", "momentum"]
        return {name: h[name] for name in wanted}

    def update(self, w: Tensor, g: Tensor, state: Named, c: Named) -> None:
        direction = state["v"].mul_(c["momentum"]).add_(g)
        if "nesterov" in c:
            direction = direction.lerp(g.addcmul(direction, c["momentum"]), c["nesterov"])
        w.addcmul_(direction, c["lr"], value=-1)


class RMSprop(Rule):
    """As in `torch.optim.RMSprop`: s ← αs + (1 - α)g², w ← w - ηg/(√s + ε)."""

    options = _defaults("rmsprop")

    def start(self, w: Tensor) -> Named:
        return {"s": torch.zeros_like(w)}

    def coefficients(self, h: Named) -> Named:
        return {**h, "rest": 1 - h["alpha"]}

    def update(self, w: Tensor, g: Tensor, state: Named, c: Named) -> None:
        square = state["s"].mul_(c["alpha"]).addcmul_(g * c["rest"], g)
        w.addcdiv_(g * c["lr"], square.sqrt().add_(c["eps"]), value=-1)


class Adam(Rule):
    """Adam (Kingma and Ba 2015), with both bias corrections folded into the rate and ε.

    m ← β₁m + (1 - β₁)g,  s ← β₂s + (1 - β₂)g²,  w ← w - η·m̂/(√ŝ + ε)
    """

    options = _defaults("adam")

    def start(self, w: Tensor) -> Named:
        return {"m": torch.zeros_like(w), "s": torch.zeros_like(w)}

    def coefficients(self, h: Named) -> Named:
        first, second = 1 - h["beta1"] ** (h["t"] + 1), (1 - h["beta2"] ** (h["t"] + 1)).sqrt()
        rests = {"rest1": 1 - h["beta1"], "rest2": 1 - h["beta2"]}
        return {**h, **rests, "rate": h["lr"] * second / first, "eps": h["eps"] * second}

    def update(self, w: Tensor, g: Tensor, state: Named, c: Named) -> None:
        mean = state["m"].mul_(c["beta1"]).addcmul_(g, c["rest1"])
        square = state["s"].mul_(c["beta2"]).addcmul_(g * c["rest2"], g)
        w.addcdiv_(mean * c["rate"], square.sqrt().add_(c["eps"]), value=-1)


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2019): first w ← (1 - ηλ)w."""

    options = _defaults("adamw") | {"weight_decay": 0.0}

    def coefficients(self, h: Named) -> Named:
        return {**super().coefficients(h), "kept": 1 - h["lr"] * h["weight_decay"]}

    def update(self, w: Tensor, g: Tensor, state: Named, c: Named) -> None:
        super().update(w.mul_(c["kept"]), g, state, c)


class AcceleratedSGD(Rule):
    """Accelerated SGD (Kidambi et al. 2018), with β = c²ξ/κ and ζ = c/(c + β).

    m ← (1 - β)m + β(w - (ηκ/c)g),  w ← ζ(w - ηg) + (1 - ζ)m
    """

    options = _defaults("acc-sgd")

    def start(self, w: Tensor) -> Named:
        return {"m": w.clone()}

    def coefficients(self, h: Named) -> Named:
        beta = h["c"] ** 2 * h["xi"] / h["kappa"]
        return {
            **h,
            "beta": beta,
            "long": beta * h["lr"] * h["kappa"] / h["c"],
            "pull": beta / (h["c"] + beta),
        }

    def update(self, w: Tensor, g: Tensor, state: Named, c: Named) -> None:
        average = state["m"].lerp_(w, c["beta"]).addcmul_(g, c["long"], value=-1)
        w.addcmul_(g, c["lr"], value=-1).lerp_(average, c["pull"])


class EntropySGD(Rule):
    """Entropy-SGD (Chaudhari et al. 2017). The weights that train are those of the Langevin loop, y."""

    options = _defaults("entropy-sgd")
    normals = True
    evaluate_at = "x"

    def start(self, w: Tensor) -> Named:
        return {"v": torch.zeros_like(w), "V": torch.zeros_like(w), "x": w.clone(), "mu": w.clone()}

    def coefficients(self, h: Named) -> Named:
        scope = (1e-4 * 1.001 ** (h["t"] // h["inner_steps"])).clamp(max=1)
        return {**h, "scope": scope, "heat": h["thermal_noise"] * (2 * h["inner_lr"]).sqrt()}

    def update(self, w: Tensor, g: Tensor, state: Named, c: Named) -> None:
        """v ← mv + g,  y ← y - h(g + mv + γ(y - x)) - ε·√(2h)·z,  μ ← 0.75μ + 0.25y"""
        velocity = state["v"].mul_(c["momentum"]).add_(g)
        direction = (w - state["x"]).mul_(c["scope"]).add_(g).addcmul_(velocity, c["momentum"])
        w.addcmul_(direction, c["inner_lr"], value=-1).addcmul_(c["z"], c["heat"], value=-1)
        state["mu"].lerp_(w, 0.25)

    def outer(self, w: Tensor, state: Named, c: Named) -> None:
        """G = x - μ,  V ← mV + G,  x ← x - η(G + mV); the next loop starts at y = μ = x and v = 0."""
        gap = state["x"] - state["mu"]
        velocity = state["V"].mul_(c["momentum"]).add_(gap)
        x = state["x"].addcmul_(gap.addcmul_(velocity, c["momentum"]), c["lr"], value=-1)
        w.copy_(x)
        state["mu"].copy_(x)
        state["v"].zero_()


RULES: Mapping[str, type[Rule]] = {
    "sgd": SGD,
    "rmsprop": RMSprop,
    "adam": Adam,
    "adamw": AdamW,
    "entropy-sgd": EntropySGD,
    "acc-sgd": AcceleratedSGD,
}

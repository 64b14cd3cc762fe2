"""Each experiment's settings. The defaults are those of Zhu et al.; nothing here imports torch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

from study.space.overrides import parse_setting
from trimsgd.dynamics_names import NAMES
from trimsgd.errors import InputError
from trimsgd.settings import Number, Word


def _whole(default: int | tuple[int, ...], low: int = 1, high: int = 1_000_000) -> Any:
    return field(
        default=default, metadata={"spec": Number(None, low, high, includes_high=True, integer=True)}
    )


def _positive(default: float) -> Any:
    return field(default=default, metadata={"spec": Number(None, high=1e6, excludes_low=True)})


@dataclass(frozen=True)
class Settings:
    seed: int = _whole(0, low=0, high=10**9)

    @classmethod
    def parse(cls, overrides: Sequence[str]) -> Self:
        """The defaults with each KEY=VALUE applied in turn."""
        specs = {each.name: each.metadata["spec"] for each in fields(cls)}
        chosen: dict[str, Any] = {}
        for name, values in (parse_setting(text, specs) for text in overrides):
            several = isinstance(getattr(cls, name), tuple)
            if len(values) > 1 and not several:
                raise InputError(f"--set {name}: takes one value, not {len(values)}.")
            chosen[name] = values if several else values[0]
        return cls(**chosen)

    def texts(self) -> dict[str, str]:
        """Each value as `--set` takes it."""
        lists = {key: value if isinstance(value, tuple) else (value,) for key, value in vars(self).items()}
        return {key: ",".join(map(str, values)) for key, values in lists.items()}

    def changes(self) -> list[str]:
        """KEY=VALUE for each setting that is not at its default."""
        defaults = type(self)().texts()
        return [f"{key}={text}" for key, text in self.texts().items() if text != defaults[key]]


@dataclass(frozen=True)
class Toy(Settings):
    runs: int = _whole(100)
    steps: int = _whole(500, high=100_000)
    lr: float = _positive(0.005)
    trace: float = _positive(0.01)
    batch_size: int = _whole(1, high=100)


@dataclass(frozen=True)
class HiddenLayer(Settings):
    widths: tuple[int, ...] = _whole((32, 128, 512), low=2, high=8192)
    rounds: int = _whole(31, high=10_000)
    round_steps: int = _whole(10)
    lr: float = _positive(1e-3)
    batch_size: int = _whole(10, high=500)
    probes: int = _whole(32, low=2)

    def __post_init__(self) -> None:
        if odd := [width for width in self.widths if width % 2]:
            raise InputError(f"--set widths: {odd[0]} is odd, but half the units count +1 and half -1.")


@dataclass(frozen=True)
class Fashion(Settings):
    dynamics: tuple[str, ...] = field(default=NAMES, metadata={"spec": Word("", NAMES)})
    clean: int = _whole(1000, low=0, high=60_000)
    corrupt: int = _whole(200, low=0, high=60_000)
    gd_steps: int = _whole(3000)
    gd_lr: float = _positive(0.1)
    steps: int = _whole(14_000)
    lr: float = _positive(0.07)
    batch_size: int = _whole(20)
    rank: int = _whole(20, high=1000)
    sigma: float = _positive(1e-3)
    refresh: int = _whole(10)
    save_every: int = _whole(100)
    measure_every: int = _whole(500)
    draws: int = _whole(1000, low=4)
    probes: int = _whole(32, low=2)
    eigenvalues: int = _whole(400, high=2000)

    def __post_init__(self) -> None:
        if self.steps <= self.gd_steps:
            raise InputError(
                f"steps ({self.steps}) includes gd_steps ({self.gd_steps}), so it must be larger. "
                "For a short run, lower both."
            )
        if self.clean + self.corrupt < 2 * self.batch_size:
            raise InputError(
                f"clean + corrupt ({self.clean + self.corrupt}) must fill two batches of batch_size "
                f"({self.batch_size})."
            )
        if self.measure_every % self.save_every:
            raise InputError(
                f"measure_every ({self.measure_every}) must be a multiple of save_every ({self.save_every})."
            )

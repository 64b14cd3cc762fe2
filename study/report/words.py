"""Numbers, names and settings in words, the same for every format."""

import math
from collections.abc import Iterable

from study.results import Results
from study.results.cells import CellResult
from study.store.trials import Trial
from trimsgd.settings import SETTINGS, Value
from trimsgd.spec import Metric


def number(value: float, half_width: float = math.nan, decimals: int | None = None) -> str:
    """`value` to four decimals or three significant digits, with its interval, which is rounded up."""
    if not math.isfinite(value):
        return "-"
    if decimals is None and value and not 1e-6 <= abs(value) < 1e5:
        return f"{value:.3g}" + ("" if math.isnan(half_width) else f" ± {half_width:.2g}")
    if decimals is None:
        decimals = max(4, 2 - math.floor(math.log10(abs(value) or 1)))
    if math.isnan(half_width):
        return f"{value:.{decimals}f}"
    return f"{value:.{decimals}f} ± {math.ceil(half_width * 10**decimals) / 10**decimals:.{decimals}f}"


def score(metric: Metric, value: float, half_width: float = math.nan) -> str:
    """A score as tables give it: a fraction in percent, without the sign."""
    return number(100 * value, 100 * half_width, 2) if metric.percent else number(value, half_width)


def quantity(metric: Metric, value: float) -> str:
    """A score in a sentence."""
    return score(metric, value) + ("%" if metric.percent else "")


def heading(metric: Metric) -> str:
    """A metric's name over a column or along an axis, with its unit."""
    return f"{metric.title}, %" if metric.percent else metric.title


def searched_score(result: CellResult) -> str:
    """The name of the score that the search went by."""
    metric = result.objective
    return f"{result.space.select_on} {metric.word.replace('_', ' ')}{', %' if metric.percent else ''}"


def capital(text: str) -> str:
    """`text` as the start of a sentence."""
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    """`count` with its noun, in the plural where needed."""
    plural = f"{noun}es" if noun.endswith("search") else f"{noun}s"
    return f"{count:,} {noun if count == 1 else plural}"


def units(result: CellResult) -> str:
    """How many seeds or searches the cell's intervals and tests count."""
    if result.unit == "search":
        return counted(len(result.searches), "search")
    return counted(max(result.space.seeds, len(result.searches)), "seed")


def listed(names: Iterable[str]) -> str:
    """The names as a list in a sentence."""
    *first, last = names
    if first and any("," in name for name in (*first, last)):
        return f"{'; '.join(first)}; and {last}"
    return f"{', '.join(first)} and {last}" if first else last


def group_name(key: tuple[str, str]) -> str:
    """The name of a data set and model."""
    return " / ".join(key)


def setting(value: Value) -> str:
    """A setting's value, to four significant digits."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def settings(result: CellResult, trial: Trial | None) -> str:
    """The trial's rate, noise and trimming, and what else its search varied or sets it apart from rivals."""
    if trial is None:
        return "-"
    rivals = result.space.optimizers.values()
    names = ["lr", *(name for name in ("noise", "trim") if trial.settings[name])]
    if trial.settings["trim"]:
        names.append("trim_schedule")
    for name in (name for name in SETTINGS if name in trial.settings):
        unequal = len({rival.settings.get(name) for rival in rivals}) > 1
        if unequal and (name == "lr_schedule" or trial.settings[name] != SETTINGS[name].default):
            names.append(name)
    idle = () if trial.settings["trim"] else ("trim_schedule",)
    shown = (name for name in dict.fromkeys([*names, *result.varied]) if name not in idle)
    return " ".join(f"{name}={setting(trial.settings[name])}" for name in shown)


def protocol(results: Results) -> str:
    """What picked the winners, which every table has to say."""
    if results.space.select_on == "test":
        return "Settings were selected on test data, so these results are optimistic."
    return "Settings were selected on validation data."


def progress(results: Results) -> str:
    """How much of the study is missing; empty if nothing is."""
    left = sum(result.unfinished for result in results.cells)
    return f"Unfinished: work is left in {left} of {counted(len(results.cells), 'cell')}." if left else ""

"""Numbers, settings and conclusions in words, the same for every format."""

import math
from collections.abc import Iterable

import pandas as pd

from study.results import Results
from study.results.cells import CellResult
from study.results.compare import decided, ranking
from study.results.flags import untried_schedule
from study.results.stats import MIN_SEEDS
from study.space.schema import Cell
from study.store.trials import Trial
from trimsgd.settings import COMMON, Value

_HEADLINE_SETTINGS = ("lr", "noise", "trim")
_OTHER_MEASURES = {"test_accuracy": "In accuracy", "scaled_test_loss": "After temperature scaling"}
FLAGS = {
    "edge": ("a winner at the edge of its range", "a wider range might do better"),
    "budget": ("an unequal budget", "the first figure under Tuning compares equal numbers of trials"),
    "schedule": (
        "another lr_schedule than the best's",
        "that alone can make the gap, so give all the same choice",
    ),
    "diverged": ("diverged runs", "a trial with a diverged seed cannot win"),
}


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


def counted(count: int, noun: str) -> str:
    """`count` with its noun, in the plural where needed."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    """The names as a list in a sentence."""
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def task(key: tuple[str, str]) -> str:
    """The name of a data set and model."""
    return " / ".join(key)


def setting(value: Value) -> str:
    """A setting's value, to four significant digits."""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def settings(result: CellResult, trial: Trial | None) -> str:
    """The trial's η, P and Q, and any other setting that its search varied or that rivals differ in."""
    if trial is None:
        return "-"
    rivals = result.space.optimizers.values()
    unequal = (name for name in COMMON if len({rival.settings[name] for rival in rivals}) > 1)
    names = dict.fromkeys([*_HEADLINE_SETTINGS, "trim_schedule", *unequal, *result.varied])
    if not trial.settings["trim"]:
        del names["trim_schedule"]
    return " ".join(f"{name}={setting(trial.settings[name])}" for name in names)


def protocol(results: Results) -> str:
    """What picked the winners, which every table has to say."""
    if results.space.select_on == "test":
        return "Settings were selected on test data, so these results are optimistic."
    return "Settings were selected on validation data."


def progress(results: Results) -> str:
    """How much of the study is missing; empty if nothing is."""
    left = sum(result.unfinished for result in results.cells)
    return f"Unfinished: work is left in {left} of {counted(len(results.cells), 'cell')}." if left else ""


def cautions(results: Results) -> str:
    """How many cells have each flag; empty if none has any."""
    cells = results.flags.drop_duplicates([*Cell._fields, "flag"]).flag.value_counts()
    found = [
        f"{what} in {counted(cells[flag], 'cell')}" for flag, (what, _) in FLAGS.items() if flag in cells
    ]
    return f"The report flags {listed(found)}." if found else ""


def answers(results: Results) -> list[tuple[str, str]]:
    """For each data set and model, its name and who won, by how much, and whether that is seed noise."""
    return [(f"{task(key)}:", " ".join(_answer(results, group))) for key, group in results.groups.items()]


def _answer(results: Results, group: list[CellResult]) -> Iterable[str]:
    if not decided(group):
        waiting = [result.cell.optimizer for result in group if result.unfinished]
        yield f"No answer yet, as runs of {listed(waiting)} are missing."
        return
    order = ranking(group, "mean_test_loss")
    if len(order) > 1:
        yield from _contest(results, order)
        yield from _reversals(results, order)
        if others := [result.cell.optimizer for result in order if untried_schedule(result, group)]:
            yield f"Mind that {listed(others)} ran under another lr_schedule than {order[0].cell.optimizer}."
    elif order:
        loss = number(order[0].values("mean_test_loss").mean())
        yield f"{order[0].cell.optimizer} reached a mean test loss of {loss}, with no rival."
    if failed := [result.cell.optimizer for result in group if result.status != "finished"]:
        yield f"There is no result for {listed(failed)}, which diverged."


def _contest(results: Results, order: list[CellResult]) -> Iterable[str]:
    best, second = (result.cell.optimizer for result in order[:2])
    tests = _leads(results, order[0], "mean_test_loss")
    loss, rival = (result.values("mean_test_loss").mean() for result in order[:2])
    seeds, tied = len(order[0].test_runs), list(tests.index[~tests.distinguishable])
    lead = f"{1 - loss / rival:.1%} below the {number(rival)} of" if rival > loss else "level with"
    facts = f"{number(loss)}, {lead} {second}"
    if seeds < MIN_SEEDS:
        yield f"{best} has the lowest mean test loss, {facts}."
        yield f"With {counted(seeds, 'seed')} there is no telling whether that is more than seed noise."
    elif tied:
        yield f"No clear winner. {best} has the lowest mean test loss, {facts},"
        yield f"but {seeds} seeds cannot tell it apart from {listed(tied)}."
    else:
        yield f"{best} wins with a mean test loss of {facts}."
        yield f"Its lead over every rival is more than seed noise ({seeds} paired seeds)."


def _reversals(results: Results, order: list[CellResult]) -> Iterable[str]:
    for measure, phrase in _OTHER_MEASURES.items():
        first, best = ranking(order, measure)[0], order[0]
        if math.isclose(first.values(measure).mean(), best.values(measure).mean()):
            continue
        test = _leads(results, first, measure).loc[best.cell.optimizer]
        margin = ", by more than seed noise" if test.distinguishable else ", within seed noise"
        lead = f"{phrase}, {first.cell.optimizer} is ahead of {best.cell.optimizer}"
        yield f"{lead}." if math.isnan(test.p) else f"{lead}{margin}."


def _leads(results: Results, leader: CellResult, measure: str) -> pd.DataFrame:
    """The tests of `leader` against each optimizer behind it, by that optimizer's label."""
    tests = results.comparisons
    own = (tests[["measure", "dataset", "model", "better"]] == [measure, *leader.cell]).all(axis="columns")
    return tests[own].set_index("worse")

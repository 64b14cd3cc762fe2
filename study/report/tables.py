"""The tables for people, in a form that HTML, Markdown, LaTeX and the terminal all print alike."""

import math
from collections.abc import Iterator, Sequence

from study.report import answer, words
from study.report.page import Entry, Table
from study.results import Results, stats
from study.results.cells import MIN_LOSS, CellResult
from study.results.compare import ranking
from trimsgd.spec import Metric
from trimsgd.tasks.metrics import LOSS, LOSSES

CELL_HEADER = ("Data set", "Model", "Optimizer")

_MOST_SCORES = 6
"""A table has at most this many columns of scores, which is what fits a printed page."""

_LONGEST_HEADER = 90
"""Optimizers' labels head the columns only if they have at most this many characters in all."""


def entry(results: Results, result: CellResult, metric: Metric) -> Entry:
    """One of a cell's scores, with its interval and marks, or why it is missing."""
    if result.status != "finished":
        return Entry("diverged" if result.status == "no winner" else result.status)
    half_width = stats.half_width(result.values(metric.name), result.picks) if metric.best else math.nan
    verdict = results.verdicts.get((result.cell, metric.column))
    text = words.score(metric, result.score(metric), half_width)
    return Entry(text, best=verdict == "best", tied=verdict == "tied")


def legend(results: Results, best: str = "Bold") -> str:
    """What the intervals and the marks mean."""
    cell = results.cells[0]
    if cell.unit == "seed" and results.space.seeds < stats.MIN_SEEDS:
        return (
            f"{best} is the best mean and no more: {words.units(cell)} cannot support an interval or a "
            f"test, which take {stats.MIN_SEEDS}."
        )
    picked = ", widened for the selection" if results.space.select_on == "test" else ""
    scope = "" if cell.compared == "optimizers" else " They compare the settings found, not the optimizers."
    return (
        f"± is a 95% interval over {words.units(cell)}{picked}. {best} is best; † is not distinguishable "
        f"from it, by paired tests that together have a 5% risk of any false claim.{scope}"
    )


def caption(results: Results, *sentences: str) -> str:
    """The sentences, then what no table may leave out."""
    return " ".join(filter(None, [*sentences, words.protocol(results), words.progress(results)]))


def in_parts[Item](items: Sequence[Item], most: int) -> Iterator[Sequence[Item]]:
    """The items in runs of about equal length, none longer than `most`."""
    length = math.ceil(len(items) / math.ceil(len(items) / most))
    return (items[start : start + length] for start in range(0, len(items), length))


def overview(results: Results, metric: Metric, *notes: str) -> list[Table]:
    """One score as in the paper's Table 1, a column per optimizer; or a row each, if they would not fit."""
    entries = {
        key: [entry(results, result, metric) for result in group]
        for key, group in results.groups.items()
        if metric.column in (one.column for one in group[0].metrics)
    }
    meaning = {
        LOSS.name: "The mean is over the last tenth of the epochs, and over the test runs.",
        MIN_LOSS.name: "The minimum is over all epochs of all test runs.",
    }.get(metric.name, metric.meaning)
    text = caption(results, f"{words.capital(words.heading(metric))}.", meaning, *notes)
    labels = list(results.space.optimizers)
    if len(labels) <= _MOST_SCORES and sum(map(len, labels)) <= _LONGEST_HEADER:
        return [
            Table(text, ["Data set", "Model", *labels], [[*key, *row] for key, row in entries.items()], 2)
        ]
    return [
        Table(
            text,
            ["Optimizer", *map(words.group_name, keys)],
            [[label, *(entries[key][place] for key in keys)] for place, label in enumerate(labels)],
        )
        for keys in in_parts(list(entries), _MOST_SCORES)
    ]


def objectives(results: Results) -> list[Metric]:
    """The metrics that picked the winners: one, unless data sets' tasks call theirs differently."""
    return list(dict.fromkeys(result.objective for result in results.cells))


def _objective_heading(results: Results) -> str:
    return " or ".join(map(words.heading, objectives(results)))


def leading(results: Results, *notes: str) -> list[Table]:
    """The objective, and with the loss the minimum loss. `notes` go into the objective's caption."""
    found = []
    for metric in objectives(results):
        found += overview(results, metric, legend(results), *notes)
        if metric.name == LOSS.name:
            found += overview(results, MIN_LOSS)
    return found


def others(results: Results) -> list[Table]:
    """The other scores that optimizers are compared on, or that come with an explanation."""
    shown = {metric.column for metric in objectives(results)}
    return [
        table
        for metric in results.metrics
        if metric.column not in shown and (metric.best or metric.meaning)
        for table in overview(results, metric)
    ]


def described(result: CellResult) -> list[Metric]:
    """The cell's scores that explain a result without being better or worse."""
    return [
        metric for metric in result.metrics if metric.meaning and not metric.best and metric not in LOSSES
    ]


def winners(results: Results) -> Table:
    """The recommended settings, with each optimizer's budget and the cost of one of its test runs."""
    rows: list[list[str | Entry]] = []
    for result in results.cells:
        counts = (len(result.trials), result.count("search"), len(result.test_runs))
        finished = result.status == "finished"
        gradients, seconds = (
            (result.cost("gradients"), result.cost("seconds")) if finished else (math.nan,) * 2
        )
        rows.append(
            [
                *result.cell,
                words.settings(result, result.winner),
                entry(results, result, result.objective),
                *map(_whole, (*counts, gradients)),
                _seconds(seconds),
            ]
        )
    text = (
        "Winning settings and budgets. A trial is one choice of settings, and a run trains it with one seed. "
        "Gradients and seconds are those of one test run."
    )
    if len(results.cells[0].searches) > 1:
        text += (
            " Each search has its own winner, and the score is their mean. The settings shown are the "
            "recommended ones: those of the winner that did best in its search."
        )
    score = words.capital(_objective_heading(results))
    header = [
        *CELL_HEADER,
        "Winning settings",
        score,
        "Trials",
        "Search runs",
        "Test runs",
        "Gradients",
        "Seconds",
    ]
    return Table(caption(results, text), header, rows, labels=4)


def spread(results: Results) -> list[Table]:
    """How far the winners of each cell's searches lie apart."""
    rows = []
    for result in results.cells:
        if result.status == "finished" and len(result.searches) > 1:
            scores = result.by_search(result.objective.name)
            spans = "; ".join(f"{name} {_span(result, name)}" for name in result.varied)
            ends = (words.score(result.objective, end) for end in (scores.min(), scores.max()))
            rows.append([*result.cell, spans or "-", *ends])
    text = (
        "The spread between the independent searches: where their winners' settings lie, and the lowest and "
        f"highest {_objective_heading(results)} of a winner. A wide spread means that luck plays a large "
        "part in the result."
    )
    header = [*CELL_HEADER, "The winners' settings", "Lowest", "Highest"]
    return [Table(caption(results, text), header, rows, labels=4)] if rows else []


def _span(result: CellResult, name: str) -> str:
    values = list(dict.fromkeys(trial.settings[name] for trial in result.winners))
    numbers = sorted(
        value for value in values if isinstance(value, int | float) and not isinstance(value, bool)
    )
    if len(numbers) == len(values) > 1:
        return f"{words.setting(numbers[0])} to {words.setting(numbers[-1])}"
    return " or ".join(map(words.setting, values))


def ties(results: Results) -> list[Table]:
    """For each rival that is tied with the best: what is ruled out, and what would decide."""
    rows = []
    for group in results.groups.values():
        metric, order = group[0].objective, ranking(group)
        for rival in order[1:]:
            if results.verdicts[rival.cell, metric.column] == "tied":
                test = results.tests[metric.column, order[0].cell, rival.cell.optimizer]
                bound = answer.ruled_out(metric, test)
                rows.append([*order[0].cell, test.worse, bound, answer.needed(test)])
    text = (
        "What was not decided. A lead above the one shown is ruled out with 95% confidence. The last column "
        "would show a true lead of the observed size four times in five; it is a rough guide."
    )
    header = ["Data set", "Model", "Best", "Tied with", "Largest lead", "Needed to decide"]
    return [Table(text, header, rows, labels=4)] if rows else []


def targets(results: Results) -> list[Table]:
    """What each optimizer took to reach its group's target."""
    metrics = {metric.column: metric for metric in results.metrics}
    rows = []
    for row in results.steps_to().itertuples():
        metric = metrics[row.measure]
        costs = [_whole(row.steps), _whole(row.gradient_evaluations), _seconds(row.training_seconds)]
        if math.isnan(row.epochs):
            costs = ["not reached", "-", "-"]
        rows.append([row.dataset, row.model, row.optimizer, words.quantity(metric, row.target), *costs])
    text = (
        "The work until an optimizer's mean test curve, in the figures below, first reaches the target: the "
        "best value that at least half of the optimizers reach. It is counted in whole epochs, and the "
        "settings were chosen for the last epochs, not for speed."
    )
    return [Table(text, [*CELL_HEADER, "Target", "Steps", "Gradients", "Seconds"], rows, 3)] if rows else []


def _whole(count: float) -> str:
    return "-" if math.isnan(count) else f"{count:,.0f}"


def _seconds(seconds: float) -> str:
    return _whole(seconds) if math.isnan(seconds) or seconds >= 100 else f"{seconds:.3g}"

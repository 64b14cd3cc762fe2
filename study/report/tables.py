"""The tables for people, in a form that HTML, Markdown, LaTeX and the terminal all print alike."""

from typing import Any

from study.report import words
from study.report.page import Entry, Table
from study.results import Results
from study.results.stats import MIN_SEEDS


def entry(row: Any, measure: str) -> Entry:
    """A measure in a row of `Results.table`, with its interval and marks, or why it is missing."""
    if row.status != "finished":
        return Entry(row.status)
    value, half_width = getattr(row, measure), getattr(row, f"{measure}_ci", float("nan"))
    in_percent = measure in ("test_accuracy", "calibration_error")
    text = words.number(100 * value, 100 * half_width, 2) if in_percent else words.number(value, half_width)
    verdict = getattr(row, f"{measure}_verdict", None)
    return Entry(text, best=verdict == "best", tied=verdict == "tied")


def legend(results: Results, best: str = "Bold") -> str:
    """What the intervals and the marks mean."""
    if results.space.seeds < MIN_SEEDS:
        return (
            f"{best} is the best mean and no more: {words.counted(results.space.seeds, 'seed')} cannot "
            f"support an interval or a test, which take {MIN_SEEDS}."
        )
    picked = ", widened for the selection" if results.space.select_on == "test" else ""
    return (
        f"± is a 95% interval over {results.space.seeds} seeds{picked}. {best} is best; † is not "
        "distinguishable from it (paired t-tests, Holm's correction over all pairs in the study, 5%)."
    )


def caption(results: Results, *sentences: str) -> str:
    """The sentences, then what no table may leave out."""
    return " ".join(filter(None, [*sentences, words.protocol(results), words.progress(results)]))


def overview(results: Results, measure: str, *sentences: str) -> Table:
    """One measure, as in the paper's Table 1: a row per data set and model, a column per optimizer."""
    rows: dict[tuple[str, str], list[str | Entry]] = {key: [*key] for key in results.groups}
    for row in results.table.itertuples():
        rows[row.dataset, row.model].append(entry(row, measure))
    header = ["Data set", "Model", *results.space.optimizers]
    return Table(caption(results, *sentences), header, list(rows.values()), labels=2)


def best_of(results: Results, *notes: str) -> list[Table]:
    """Mean test loss, minimum test loss, and the winning settings with each optimizer's budget.

    `notes` go into the first one's caption.
    """
    mean = "Mean test loss, over the last tenth of the epochs and the seeds."
    winners: list[list[str | Entry]] = [
        [
            *result.cell,
            words.settings(result, result.winner),
            entry(row, "mean_test_loss"),
            *(f"{count:,}" for count in (row.trials, row.search_runs, row.seeds)),
        ]
        for result, row in zip(results.cells, results.table.itertuples(), strict=True)
    ]
    header = ["Data set", "Model", "Optimizer", "Winning settings", "Mean test loss"]
    return [
        overview(results, "mean_test_loss", mean, legend(results), *notes),
        overview(results, "min_test_loss", "Minimum test loss, over all of the winner's epochs and seeds."),
        Table(
            caption(results, "Winning settings, and the budget that each optimizer had."),
            [*header, "Trials", "Search runs", "Test seeds"],
            winners,
            labels=4,
        ),
    ]

"""What report.html says, and in which order."""

import math
from statistics import fmean

from study.report import checks, method, paper_figures, tables, tuning_figures, winner_figures, words
from study.report.answer import answers
from study.report.page import Block, Figure, Items, Section, Table, render_page
from study.report.tables import CELL_HEADER
from study.results import Results
from study.results.cells import CellResult

_MOST_RIVALS = 12
"""The columns of one table of chances, which is what fits a printed page."""

_LONGEST_HEADER = 70
"""Optimizers' labels head those columns only if they have at most this many characters in all."""


def report_page(results: Results) -> str:
    """The study's report.html."""
    tuning = [
        *tuning_figures.budget(results),
        *tuning_figures.sensitivity(results),
        *tuning_figures.importance(results),
    ]
    sections: dict[str, list[Block]] = {
        "Answer": [Items(answers(results)), tables.caption(results, checks.cautions(results))],
        "What is missing": _missing(results),
        words.capital(results.cells[0].objective.title): [
            *tables.leading(results),
            *tables.ties(results),
            *winner_figures.differences(results),
            *winner_figures.curves(results),
        ],
        "Other measures": _other_measures(results),
        "Overall": _overall(results),
        "Winning settings": [tables.winners(results), *tables.spread(results)],
        "Checks": _checks(results),
        "Cost": [*tables.targets(results), *winner_figures.cost(results)],
        "Tuning": _about_search(results, tuning),
        "Noise and trimming": _about_search(
            results,
            paper_figures.noise_and_trimming(results),
            "They compare only trials of one rule whose other settings are like those of its best trial.",
        ),
        "Curvature": [*winner_figures.curvature(results)],
        "Method": method.method(results),
        "Repeating the study": method.provenance(results),
    }
    shown = [
        Section(title, [block for block in blocks if not isinstance(block, Figure) or block.panels])
        for title, blocks in sections.items()
    ]
    return render_page(f"Study: {results.space.name}", shown, _facts(results))


def _facts(results: Results) -> str:
    space, searches = results.space, len(results.cells[0].searches)
    search = f"{space.search.sampler} search{' with racing' if space.search.race else ''}"
    facts = [
        words.counted(len(space.optimizers), "optimizer"),
        f"{search}, {searches} times" if searches > 1 else search,
        words.counted(len(results.trials), "trial"),
        f"{words.counted(len(results.runs), 'run')} of {words.counted(space.epochs, 'epoch')}",
        f"selected on {space.select_on} data",
    ]
    return " · ".join(facts)


def _missing(results: Results) -> list[Block]:
    rows = [_missing_row(result) for result in results.cells if result.unfinished]
    score = f"Its {words.searched_score(results.cells[0])}"
    header = [*CELL_HEADER, "Stage", "Best trial so far", score, "Runs ended", "Runs waiting"]
    caption = (
        "Launch the study again to finish these cells. More runs than those waiting may follow, as the "
        "search and the final runs depend on earlier results."
    )
    return [Table(caption, header, rows, labels=5)] if rows else []


def _missing_row(result: CellResult) -> list[str]:
    values = {
        trial.number: fmean(result.runs[run.key].objective for run in runs)
        for trial in result.trials
        if (runs := result.ended(trial, "search"))
    }
    # The trials with the most seeds come first: in a race, the others have dropped out.
    best = result.winner or min(
        (trial for trial in result.trials if values.get(trial.number, math.inf) < math.inf),
        key=lambda trial: (-len(result.ended(trial)), values[trial.number]),
        default=None,
    )
    return [
        *result.cell,
        "the winner's runs" if result.searched else "search",
        words.settings(result, best),
        words.score(result.objective, result.objective.sign * values[best.number]) if best else "-",
        f"{result.count():,}",
        f"{sum(len(trial.runs) for trial in result.trials) - result.count():,}",
    ]


def _other_measures(results: Results) -> list[Block]:
    others = tables.others(results)
    note = (
        "These are the same winners. A lead in one measure may vanish in another, and selecting by another "
        f"might pick other settings. {tables.legend(results)}"
    )
    return [note, *others] if others else []


def _checks(results: Results) -> list[Block]:
    blocks: list[Block] = [*checks.about_data(results)]
    for flag, check in checks.CHECKS.items():
        flagged = results.flags[results.flags.flag == flag]
        by_cell = flagged.groupby(["dataset", "model", "optimizer"], sort=False).detail
        if rows := [[*cell, "; ".join(details)] for cell, details in by_cell]:
            caption = f"Flagged for {check.found}: {check.means}."
            blocks.append(Table(caption, [*CELL_HEADER, "Finding"], rows, labels=4))
    if passed := checks.passed(results):
        blocks.append(Items([("Passed:", sentence) for sentence in passed]))
    return blocks


def _overall(results: Results) -> list[Block]:
    ranks = results.ranks.sort_values("mean_rank", kind="stable")
    if len(ranks) < 2:
        return []
    chance = results.improvement.set_index(["optimizer", "over"]).probability
    labels = list(ranks.optimizer)
    in_rows = in_header = {label: label for label in labels}
    if sum(map(len, labels)) > _LONGEST_HEADER:
        in_header = {label: str(place) for place, label in enumerate(labels, 1)}
        in_rows = {label: f"{place}. {label}" for label, place in in_header.items()}
    cell = results.cells[0]
    caption = tables.caption(
        results,
        f"Mean rank by {cell.objective.title} over {words.counted(ranks.tasks.iloc[0], 'pair')} of data set "
        "and model, and the probability of improvement: how often the row's optimizer beat the column's on "
        f"the same data, model and {cell.unit}. An optimizer that diverged comes last. These describe; they "
        "are not tests.",
    )
    blocks: list[Block] = []
    for rivals in tables.in_parts(labels, _MOST_RIVALS):
        rows = [
            [
                in_rows[label],
                f"{rank:.2f}",
                *("" if label == over else f"{chance[label, over]:.0%}" for over in rivals),
            ]
            for label, rank in zip(labels, ranks.mean_rank, strict=True)
        ]
        blocks.append(
            Table(caption, ["Optimizer", "Mean rank", *(f"over {in_header[over]}" for over in rivals)], rows)
        )
    return blocks


def _about_search(results: Results, figures: list[Figure], *notes: str) -> list[Block]:
    if not any(figure.panels for figure in figures):
        return []
    sentences = [f"These figures show the search runs, scored on {results.space.select_on} data.", *notes]
    if (results.trials.state == "pruned").any():
        sentences.append(
            "Racing gave further seeds only to promising trials, so trials are scored here on the seeds "
            "that all of them had. That is noisier than the table, and the best here need not be the winner."
        )
    return [" ".join(sentences), *figures]

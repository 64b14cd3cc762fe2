"""What report.html says, and in which order."""

import math
from statistics import fmean

from study.report import paper_figures, study_figures, tables, words
from study.report.page import Block, Code, Figure, Items, Section, Table, render_page
from study.results import Results
from study.results.cells import CellResult
from study.results.stats import MIN_SEEDS
from study.space import to_yaml


def report_page(results: Results) -> str:
    """The study's report.html."""
    space = results.space
    mean, minimum, winners = tables.best_of(results)
    sections: dict[str, list[Block]] = {
        "Answer": [Items(words.answers(results)), tables.caption(results, words.cautions(results))],
        "What is missing": _missing(results),
        "Test loss": [mean, minimum, *study_figures.seeds(results), *paper_figures.winners_curves(results)],
        "Accuracy and calibration": _other_measures(results),
        "Overall": _overall(results),
        "Winning settings": [winners],
        "Flags": _flags(results),
        "Tuning": _about_search(
            results,
            [
                *study_figures.budget(results),
                *study_figures.sensitivity(results),
                *study_figures.importance(results),
            ],
        ),
        "Noise and trimming": _about_search(results, paper_figures.noise_and_trimming(results)),
        "Curvature": [*study_figures.curvature(results)],
        "Method": _method(results),
        "Repeating the study": _provenance(results),
    }
    facts = [
        words.counted(len(space.optimizers), "optimizer"),
        f"{space.search.sampler} search{' with racing' if space.search.race else ''}",
        words.counted(len(results.trials), "trial"),
        f"{words.counted(len(results.runs), 'run')} of {words.counted(space.epochs, 'epoch')}",
        f"selected on {space.select_on} data",
    ]
    shown = [
        Section(title, [block for block in blocks if not isinstance(block, Figure) or block.panels])
        for title, blocks in sections.items()
    ]
    return render_page(f"Study: {space.name}", shown, " · ".join(facts))


def _missing(results: Results) -> list[Block]:
    rows = [_missing_row(result) for result in results.cells if result.unfinished]
    header = [
        "Data set",
        "Model",
        "Optimizer",
        "Stage",
        "Best trial so far",
        f"Its {results.space.select_on} loss",
    ]
    caption = (
        "Launch the study again to finish these cells. More runs than those waiting may follow, as the "
        "search and the final runs depend on earlier results."
    )
    return [Table(caption, [*header, "Runs ended", "Runs waiting"], rows, labels=5)] if rows else []


def _missing_row(result: CellResult) -> list[str]:
    losses = {
        trial.number: fmean(map(result.objective, runs))
        for trial in result.trials
        if (runs := result.ended(trial, "search"))
    }
    # The trials with the most seeds come first: in a race, the others have dropped out.
    best = result.winner or min(
        (trial for trial in result.trials if losses.get(trial.number, math.inf) < math.inf),
        key=lambda trial: (-len(result.ended(trial)), losses[trial.number]),
        default=None,
    )
    return [
        *result.cell,
        "the winner's runs" if result.winner else "search",
        words.settings(result, best),
        words.number(losses[best.number]) if best else "-",
        f"{result.count():,}",
        f"{sum(len(trial.runs) for trial in result.trials) - result.count():,}",
    ]


def _other_measures(results: Results) -> list[Block]:
    captions = {
        "test_accuracy": "Test accuracy, %.",
        "calibration_error": "Expected calibration error, %, in 15 equal bins of confidence.",
        "scaled_test_loss": "Test loss after temperature scaling. Each half of the test set is scored at the "
        "temperature fitted on the other half.",
    }
    return [
        "Test loss rewards calibration as well as being right, so a lead in it may vanish once the logits "
        f"are rescaled. These are the same winners at their last epoch. {tables.legend(results)}",
        *(tables.overview(results, measure, caption) for measure, caption in captions.items()),
    ]


def _flags(results: Results) -> list[Block]:
    flags = results.flags
    if flags.empty:
        if not any(result.searched for result in results.cells):
            return []
        return [
            "No winner lies at the edge of its range, budgets and schedules are equal, and no run diverged."
        ]
    blocks: list[Block] = []
    for flag, (phrase, meaning) in words.FLAGS.items():
        by_cell = flags[flags.flag == flag].groupby(["dataset", "model", "optimizer"], sort=False).detail
        if rows := [[*cell, "; ".join(details)] for cell, details in by_cell]:
            header = ["Data set", "Model", "Optimizer", "Finding"]
            blocks.append(Table(f"Cells with {phrase}: {meaning}.", header, rows, labels=4))
    return blocks


def _overall(results: Results) -> list[Block]:
    ranks = results.ranks.sort_values("mean_rank", kind="stable")
    if len(ranks) < 2:
        return []
    chance = results.improvement.set_index(["optimizer", "over"]).probability
    rows = [
        [
            name,
            f"{rank:.2f}",
            *("" if name == over else f"{chance[name, over]:.0%}" for over in ranks.optimizer),
        ]
        for name, rank in zip(ranks.optimizer, ranks.mean_rank, strict=True)
    ]
    caption = tables.caption(
        results,
        f"Mean rank by test loss over {words.counted(ranks.tasks.iloc[0], 'pair')} of data set and model, "
        "and the probability of improvement: how often the row's optimizer beat the column's on the same "
        "data, model and seed. An optimizer that diverged comes last. These describe; they are not tests.",
    )
    return [Table(caption, ["Optimizer", "Mean rank", *(f"over {name}" for name in ranks.optimizer)], rows)]


def _about_search(results: Results, figures: list[Figure]) -> list[Block]:
    if not any(figure.panels for figure in figures):
        return []
    note = f"These figures show the search runs, scored on {results.space.select_on} data."
    if results.space.search.race:
        note += (
            " Racing gave the trials unequal numbers of seeds, so they are scored here only on the seeds "
            "that all of them had. That is noisier than the table, and the best here need not be the winner."
        )
    return [note, *figures]


def _method(results: Results) -> list[Block]:
    if results.space.select_on == "test":
        selection = (
            "The runs that picked each winner are the runs reported, which flatters it, and more so the "
            "more trials it was picked from. Intervals and p-values are therefore corrected for that number "
            "of trials (Bonferroni). The means themselves remain optimistic."
        )
    else:
        selection = (
            "A validation split of the training set picked each winner. It was then trained on the whole "
            "training set with fresh seeds, and only those runs saw the test set."
        )
    tests = (
        "Runs with the same seed share their random draws, so differences are tested seed by seed. As the "
        "best is only known afterwards, Holm's correction covers every pair of optimizers on every data set "
        "and model: for each measure, the chance of any false claim in the whole study is at most 5%, if "
        f"differences between seeds are roughly normal. Fewer than {MIN_SEEDS} seeds support no claim."
    )
    limits = (
        "Intervals and tests cover seed noise for these settings on this test set. They do not cover another "
        "test set or another search. “Not distinguishable” does not mean equal: more seeds may separate them."
    )
    return [Items([("Selection.", selection), ("Tests.", tests), ("Limits.", limits)])]


def _provenance(results: Results) -> list[Block]:
    plan = results.state.plan
    rows = [list(item) for item in ({"precision": plan.precision} | plan.provenance).items()]
    for dataset, checksums in plan.checksums.items():
        rows += [[f"checksum of {dataset}, {split} split", checksum] for split, checksum in checksums.items()]
    blocks: list[Block] = [Code(plan.command)] if plan.command else []
    blocks += ["The resolved space, with every default filled in:", Code(to_yaml(plan.space))]
    blocks.append(Table("Provenance of the latest launch.", ["Item", "Value"], rows, labels=2))
    other = [
        [name, value, f"{count:,}"]
        for (name, value), count in sorted(results.provenance.items())
        if plan.provenance.get(name, value) != value
    ]
    if other:
        blocks.append(
            Table("Runs that were trained under other conditions.", ["Item", "Value", "Runs"], other, 2)
        )
    return blocks

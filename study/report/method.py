"""The report's account of how its figures came about."""

from study.report import words
from study.report.page import Block, Code, Items, Table
from study.results import Results
from study.results.compare import CLEAR_FACTOR
from study.results.stats import MIN_SEEDS
from study.space import size, to_yaml


def method(results: Results) -> list[Block]:
    """How winners were found and picked, exactly what is tested, and what is not."""
    items = [
        ("Search.", _search(results)),
        ("Selection.", _selection(results)),
        ("Tests.", _tests(results)),
        ("Limits.", _limits(results)),
    ]
    return [Items(items)]


def _search(results: Results) -> str:
    searches = len(results.cells[0].searches)
    text = "A cell is one optimizer on one data set and model. "
    if searches > 1:
        text += f"Each cell was searched {searches} times, and each search had its own trials and seeds."
    else:
        text += "Each cell was searched once."
    if any(size.refines(results.space, result.cell) for result in results.cells):
        text += (
            " Where a rate was to be found or a grid refined, a search stepped past the edge until its best "
            f"trial was inside and then halved the steps, with at most {size.REFINE_CAP} added trials."
        )
    return text


def _selection(results: Results) -> str:
    if results.space.select_on == "test":
        return (
            "The runs that picked each winner are the runs reported, which flatters it, and more so the "
            "more trials it was picked from. Intervals and p-values are therefore corrected for that "
            "number of trials (Bonferroni's correction). The means themselves remain optimistic."
        )
    return (
        "A validation split of the training set picked each winner. It was then trained on the whole "
        "training set with fresh seeds, and only those runs saw the test set."
    )


def _tests(results: Results) -> str:
    if results.cells[0].unit == "search":
        pairs = (
            "Each search gives one value, its winner's mean test score. Searches with the same number share "
            "their draws and seeds, so two optimizers are compared search by search."
        )
    else:
        pairs = (
            "Runs with the same seed share their random draws, so two optimizers are compared seed by seed."
        )
    return (
        f"{pairs} The test is a two-sided paired t-test. Losses are tested as logarithms, so a claim is "
        "about their typical ratio; other scores are tested as they are. The standard error is widened by "
        "how much of the noise is the leader's own, since an erratic optimizer looks good whenever its rare "
        "bad runs do not turn up. A loss also counts as lower if a plain t-test shows the rival's to be more "
        f"than {CLEAR_FACTOR} times as high. "
        "As the best is only known afterwards, Holm's correction covers every pair "
        "of optimizers on every data set and model: for each measure, the risk of any false claim in the "
        f"whole study is about 5% or less. Fewer than {MIN_SEEDS} values support no claim."
    )


def _limits(results: Results) -> str:
    cell = results.cells[0]
    if cell.unit == "search":
        covered = (
            "Intervals and tests cover seed noise and the luck of the search, for these ranges and this "
            "budget. They do not cover another test set."
        )
    elif cell.compared == "optimizers":
        covered = "Intervals and tests cover seed noise. They do not cover another test set or another grid."
    else:
        covered = (
            f"With {words.counted(len(cell.searches), 'search')} a cell, intervals and tests cover only seed "
            "noise for the settings found. Another search may find better ones, for any optimizer."
        )
    return f"{covered} “Not distinguishable” does not mean equal."


def provenance(results: Results) -> list[Block]:
    """The command, the resolved space, and the conditions of the runs."""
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

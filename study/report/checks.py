"""The flags in words, and the checks that raised none."""

from typing import NamedTuple

from study.report import words
from study.results import Results
from study.space.schema import Cell
from study.store.objective import BLOWN_UP


class Check(NamedTuple):
    """What a flag has `found`, what that `means`, and what is true if the check has `passed`."""

    found: str
    means: str
    passed: str


CHECKS = {
    "edge": Check(
        "a winner at the edge of its range",
        "a value beyond it might do better. Widen the range, or turn on search.refine",
        "No winner lies at an edge beyond which its setting could go.",
    ),
    "budget": Check(
        "an unequal budget",
        "the first figure under Tuning compares equal numbers of trials",
        "No optimizer was allowed fewer trials than a rival used.",
    ),
    "schedule": Check(
        "another lr_schedule than the best's",
        "that alone can make the gap, so give all the same choice",
        "Every optimizer could use the best one's lr_schedule.",
    ),
    "diverged": Check(
        "diverged runs",
        f"their loss ended non-finite, or above {BLOWN_UP} times an untrained model's. A trial with a "
        "diverged seed cannot win",
        "No run diverged.",
    ),
    "no effect": Check(
        "a setting that had no effect",
        "trials that differ only in it gave identical results, so the optimizer may never use it",
        "No setting was found to have no effect.",
    ),
    "gradients": Check(
        "more than one gradient a step",
        "equal epochs are then not equal work. The figures under Cost compare at equal work",
        "No optimizer takes more than one gradient a step.",
    ),
}


def passed(results: Results) -> list[str]:
    """A sentence for each check that flagged no cell; none until the study has ended."""
    if any(result.unfinished for result in results.cells):
        return []
    raised = set(results.flags.flag)
    sentences = {flag: check.passed for flag, check in CHECKS.items() if flag not in raised}
    if "diverged" in sentences and any(result.diverged_runs for result in results.cells):
        sentences["diverged"] = "The only runs that diverged were steps of the search for the best values."
    return list(sentences.values())


def about_data(results: Results) -> list[str]:
    """What the launch noticed in the data sets."""
    plan = results.state.plan
    return [
        f"{dataset}: {caution.rstrip('.')}."
        for dataset in results.space.datasets
        for caution in plan.facts_of(dataset).cautions
    ]


def cautions(results: Results) -> str:
    """The cautions about the data, and how many cells have each flag; empty if there is neither."""
    cells = results.flags.drop_duplicates([*Cell._fields, "flag"]).flag.value_counts()
    found = [
        f"{check.found} in {words.counted(cells[flag], 'cell')}"
        for flag, check in CHECKS.items()
        if flag in cells
    ]
    flagged = [f"The report flags {words.listed(found)}."] if found else []
    return " ".join([*about_data(results), *flagged])

"""The answer for each data set and model: first what was decided, then what was not, then what to mind."""

import math
from collections.abc import Iterator

from study.report import words
from study.results import Results
from study.results.cells import CellResult
from study.results.compare import Comparison, decided, ranking
from study.results.stats import MIN_SEEDS, MOST_PAIRS
from trimsgd.spec import Metric

_LONGEST_LIST = 100


def answers(results: Results) -> list[tuple[str, str]]:
    """For each data set and model, its name and its answer."""
    return [
        (f"{words.group_name(key)}:", " ".join(_Answer(results, group).sentences()))
        for key, group in results.groups.items()
    ]


def gap(metric: Metric, size: float, *, relative: bool) -> str:
    """The size of a lead: a share of the rival's score, or a difference in the metric's own units."""
    if relative:
        return f"{size:.1%}"
    return f"{100 * size:.2f} points" if metric.percent else words.number(size)


def ruled_out(metric: Metric, test: Comparison) -> str:
    """The gap beyond which a tie rules a lead out."""
    return gap(metric, test.largest_gap, relative=test.scale == "log")


def needed(test: Comparison) -> str:
    """How many seeds or searches would decide a tie."""
    if math.isinf(test.units_needed):
        return f"more than {words.counted(MOST_PAIRS, test.unit)}"
    return f"about {words.counted(int(test.units_needed), test.unit)}"


def _labels(cells: list[CellResult]) -> str:
    """The optimizers by name or, where that would swamp the sentence, the first and a count."""
    labels = [result.cell.optimizer for result in cells]
    if len(labels) > 2 and sum(map(len, labels)) > _LONGEST_LIST:
        return f"{labels[0]} and {len(labels) - 1} others"
    return words.listed(labels)


class _Answer:
    """The sentences about one data set and model."""

    def __init__(self, results: Results, group: list[CellResult]) -> None:
        self._tests, self._group = results.tests, group
        self._metric, self._order = group[0].objective, ranking(group)
        flags = results.flags
        self._flags = flags[(flags.dataset == group[0].cell.dataset) & (flags.model == group[0].cell.model)]
        self._about_optimizers = group[0].compared == "optimizers"
        by_search = group[0].unit == "search"
        self._noise = "the luck of seeds and search" if by_search else "seed noise"

    def sentences(self) -> Iterator[str]:
        if not decided(self._group):
            waiting = [result for result in self._group if result.unfinished]
            yield f"No answer yet, as runs of {_labels(waiting)} are missing."
            return
        failed = [result for result in self._group if result.status != "finished"]
        failure = [f"There is no result for {_labels(failed)}, which diverged."] if failed else []
        if len(self._order) > 1:
            yield from self._contest(failure)
        elif self._order:
            best = self._order[0]
            reached = words.quantity(self._metric, best.score(self._metric))
            yield f"{best.cell.optimizer} reached a {self._metric.title} of {reached}, with no rival."
            yield from failure
        else:
            yield from failure
        yield from self._reminders()

    def _contest(self, failure: list[str]) -> Iterator[str]:
        best, *rivals = self._order
        beaten = [rival for rival in rivals if self._test(best, rival).distinguishable]
        tied = [rival for rival in rivals if not self._test(best, rival).distinguishable]
        standing = f"{best.cell.optimizer} has the best {self._metric.title}, {self._figures()}"
        if not self._about_optimizers:
            searches = words.counted(len(best.searches), "search")
            yield f"With {searches} a cell, this compares the settings found, not the optimizers."
        if beaten:
            yield from self._win(best, beaten, alone=not tied)
        yield from self._wins_of_tied(tied)
        yield from failure
        if beaten:
            yield from self._reversals(distinguishable=True)
        if tied and math.isnan(self._test(best, tied[0]).p):
            yield f"{standing}."
            yield f"With {words.units(best)} there is no telling whether that is more than seed noise."
        elif tied:
            nearest = self._test(best, tied[0])
            yield f"No clear winner: {standing},"
            which = _labels(tied) if beaten or len(tied) == 1 else "any rival"
            yield f"but {words.units(best)} cannot tell it apart from {which}."
            yield (
                f"A lead of more than {ruled_out(self._metric, nearest)} over {nearest.worse} is ruled out, "
                f"and it would take {needed(nearest)} to decide."
            )
        if not beaten:  # the objective comes before the other measures
            yield from self._reversals(distinguishable=True)
        yield from self._reversals(distinguishable=False)
        if not self._about_optimizers:
            yield f"Set search.repeats to {MIN_SEEDS} or more to compare the optimizers."

    def _win(self, best: CellResult, beaten: list[CellResult], *, alone: bool) -> Iterator[str]:
        name, where = best.cell.optimizer, self._where(beaten)
        evidence = f"more than {self._noise} ({words.units(best)}, paired)"
        if not self._about_optimizers:
            yield f"Those found for {name} beat those for {_labels(beaten)}, by {evidence}."
            if alone:
                yield f"Their {self._metric.title} is {self._figures()}."
        elif alone:
            yield f"{name} wins{where} with a {self._metric.title} of {self._figures()}."
            yield f"Its lead over every rival is {evidence}."
        else:
            yield f"{name} beats {_labels(beaten)}{where}, by {evidence}."

    def _wins_of_tied(self, tied: list[CellResult]) -> Iterator[str]:
        """A steady runner-up may beat a rival that an erratic leader cannot."""
        left = list(tied)
        while left and self._about_optimizers:
            ahead = left.pop(0)
            if beaten := [rival for rival in left if self._test(ahead, rival).distinguishable]:
                yield f"{ahead.cell.optimizer} beats {_labels(beaten)}{self._where(beaten)}."
                left = [rival for rival in left if not self._test(ahead, rival).distinguishable]

    def _where(self, beaten: list[CellResult]) -> str:
        at_edge = set(self._flags.optimizer[self._flags.flag == "edge"])
        if not any(rival.cell.optimizer in at_edge for rival in beaten):
            return ""
        return " on this grid" if beaten[0].space.search.sampler == "grid" else " within these ranges"

    def _figures(self) -> str:
        """The best score, and how far it is from the next."""
        metric, second = self._metric, self._order[1].cell.optimizer
        score, rival = (result.score(metric) for result in self._order[:2])
        if score == rival:
            return f"{words.quantity(metric, score)}, level with {second}"
        relative = metric.is_loss and score > 0
        lead = gap(metric, abs(rival - score) / (rival if relative else 1), relative=relative)
        side = "below" if score < rival else "above"
        return (
            f"{words.quantity(metric, score)}, {lead} {side} the {words.quantity(metric, rival)} of {second}"
        )

    def _reversals(self, *, distinguishable: bool) -> Iterator[str]:
        """The other measures in which a rival is ahead of the best."""
        best = self._order[0]
        ahead: dict[str, list[str]] = {}
        for metric in (metric for metric in best.metrics if metric.best and metric != self._metric):
            order = ranking(self._group, metric)
            test = self._tests.get((metric.column, order[0].cell, best.cell.optimizer)) if order else None
            if test is None or math.isclose(order[0].score(metric), best.score(metric)):
                continue
            if test.distinguishable == distinguishable:
                ahead.setdefault(test.better, []).append(metric.title)
        if not ahead:
            return
        leads = "; ".join(f"{label} in {words.listed(titles)}" for label, titles in ahead.items())
        margin = f", by more than {self._noise}" if distinguishable else ", but not clearly"
        yield f"Ahead of {best.cell.optimizer}{margin}: {leads}."

    def _test(self, better: CellResult, worse: CellResult) -> Comparison:
        return self._tests[self._metric.column, better.cell, worse.cell.optimizer]

    def _reminders(self) -> Iterator[str]:
        flags = self._flags
        for flag in flags[flags.flag == "no effect"].itertuples():
            yield f"The setting {flag.detail} on {flag.optimizer}."
        for flag in flags[flags.flag == "gradients"].itertuples():
            yield f"Mind that {flag.optimizer} {flag.detail}."
        flagged = set(flags.optimizer[flags.flag == "schedule"])
        if others := [result for result in self._order if result.cell.optimizer in flagged]:
            best = self._order[0].cell.optimizer
            yield f"Mind that {_labels(others)} ran under another lr_schedule than {best}."

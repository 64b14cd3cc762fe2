"""A study's results with its winners' trained models."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from study.results import Results
from study.search.needs import run_of
from study.space.schema import Cell
from study.store.trials import Trial, TrialRun
from trimsgd.errors import InputError
from trimsgd.plugins.sources import object_hash, source_hash
from trimsgd.spec import Run, is_reference
from trimsgd.spelling import suggest

if TYPE_CHECKING:
    from torch import nn


class TrainedResults(Results):
    """`objects` has the classes and functions that were given to `launch` as themselves, by reference."""

    objects: Mapping[str, object] = {}

    def model(self, dataset: str, model: str, optimizer: str, run: int = 0) -> "nn.Module":
        """The module of the winner's first test run, or of a later one, on the CPU and in evaluation mode."""
        from trimsgd import draws
        from trimsgd.models.building import MODELS, build
        from trimsgd.plugins.references import blaming
        from trimsgd.train.pieces import literal
        from trimsgd.train.weights import Weights

        plan, ledger = self.state.plan, self.state.ledger
        trial, test_run = self._test_run(Cell(dataset, model, optimizer), run)
        if not ledger.has_weights(test_run.key):
            again = f"`{plan.command} --weights`" if plan.command else "`launch` with `weights=True`"
            raise InputError(
                f"No weights are stored for this run. To get them, run {again} on the same results folder, "
                "which trains only the winners' test runs again."
            )
        weights, form = Weights.from_bytes(ledger.weights_path(test_run.key).read_bytes())
        described = run_of(plan, trial.cell, trial.settings, test_run.stage, test_run.seed)
        with ExitStack() as imports, draws.aside():

            def value_of(value: Any) -> Any:
                return self._named(value, described, imports) if is_reference(value) else literal(value)

            factory = MODELS.get(described.model) or value_of(described.model)
            arguments = {name: value_of(value) for name, value in described.arguments.items()}
            with blaming(f"Building {model}"):
                return weights.put_into(build(factory, arguments, form, described.seed))

    def _test_run(self, cell: Cell, number: int) -> tuple[Trial, TrialRun]:
        for label, labels in zip(
            cell, (self.space.datasets, self.space.models, self.space.optimizers), strict=True
        ):
            if label not in labels:
                raise InputError(f"This study has no `{label}`. {suggest(label, labels)}")
        result = next(result for result in self.cells if result.cell == cell)
        winners = sorted(result.winners, key=lambda trial: trial is not result.winner)
        runs = [(trial, run) for trial in winners for run in result.test_runs_of(trial)]
        if result.unfinished or not runs:
            why = "is unfinished" if result.unfinished else "has no winner, as all its trials diverged"
            raise InputError(f"{'/'.join(cell)} {why}.")
        if not 0 <= number < len(runs):
            raise InputError(f"{'/'.join(cell)} has {len(runs)} test runs, numbered from 0.")
        if not self.state.ledger.scores(runs[number][1].key):
            raise InputError(f"Test run {number} of {'/'.join(cell)} has diverged, and left no weights.")
        return runs[number]

    def _named(self, reference: str, run: Run, imports: ExitStack) -> object:
        """The user's class or function, if it is still the one that was trained."""
        from trimsgd.plugins.loading import borrowed

        code = run.code_of(reference)
        place, _, name = reference.rpartition(":")
        if place != "__main__" and not code.digest and source_hash(code) == code.source:
            return imports.enter_context(borrowed(code))
        found = self.objects.get(reference) or getattr(sys.modules.get(place), name, None)
        if found is None and place == "__main__":
            raise InputError(f"{name} was defined in a script or a notebook. Define it here again.")
        if found is None or source_hash(replace(code, digest=object_hash(found))) != code.source:
            raise InputError(
                f"{name}, or something that it uses, has been changed or moved since it was trained, or is "
                "not imported here. Put it back, or launch the study again."
            )
        return found

"""Putting what workers return into the ledger."""

import time
from dataclasses import replace
from pathlib import Path

from study.run.checkpoints import Candidates
from study.run.jobs import Job
from study.run.lanes import Lane
from study.run.orders import Diagnosed, Ended
from study.store.ledger import Ledger, Record
from study.store.plan import Plan


class Recorder:
    """Writes finished runs, their curvature measures and the winners' weights."""

    def __init__(self, root: Path, plan: Plan, ledger: Ledger) -> None:
        self._plan, self._ledger = plan, ledger
        self._candidates = Candidates(root, plan.space.name)

    def pack(self, job: Job, result: Ended) -> None:
        """The weights go first, so that no crash leaves a new run without them. A run that the ledger has
        already was trained again for its weights, and keeps its record."""
        provenance = self._plan.provenance | result.provenance | {"pack_size": str(len(job.needs))}
        records = []
        ended = zip(job.needs, job.pack.runs, result.outcomes, result.weights, strict=True)
        for need, run, outcome, weights in ended:
            key = need.run.key
            if weights and need.reported:
                self._ledger.add_weights(key, weights)
            elif weights:
                self._candidates.add(key, weights)
            if key not in self._ledger:
                records.append(Record(key, run.spec(), outcome, provenance, job.started, time.time()))
        if records:
            self._ledger.add(records)

    def measures(self, job: Job, result: Diagnosed) -> None:
        """Add them to the run's record."""
        old = self._ledger.read(job.needs[0].run.key)
        outcome = replace(old.outcome, scores=result.scores | old.outcome.scores)
        self._ledger.add([replace(old, outcome=outcome)], diagnosed=True)

    def sort_out_candidates(self, lane: Lane) -> None:
        """Keep the winners' weights, and drop the others' once the lane is done."""
        trials = [trial for search in lane.searches for trial in search.trials]
        for run in (run for trial in trials if trial.winner for run in trial.runs):
            self._candidates.promote(run.key, self._ledger)
        if all(search.done for search in lane.searches):
            for run in (run for trial in trials for run in trial.runs):
                self._candidates.discard(run.key)

"""MLflow's first page: a run for each row of the best-of table, and the saved views that list runs."""

import json
import math
import time
from dataclasses import replace
from typing import Any

from study.space.domains import Domain, Range
from study.space.schema import Cell
from study.store.plan import Plan
from study.views.metric_names import score_name
from study.views.runs import TrackedRun
from trimsgd.spec import fingerprint

TABLE_VIEW = "table"
_SAVED_VIEW = "mlflow.sharedViewState."
_NAME_COLUMN, _DATE_COLUMN = "attributes.`Run Name`", "runDateAndNestInfo"


def runs_link(experiment: str, view: str | None = None, page: str = "") -> str:
    """The part of a link that follows the server's address. `view` is the key of a saved view."""
    link = f"#/experiments/{experiment}/runs{page}?workflowType=machine_learning"  # not its pages for LLMs
    return f"{link}&viewStateShareKey={view}" if view else link


class CellRuns:
    """Describes the runs that stand for a study's cells, for the results folder `owner`."""

    def __init__(self, plan: Plan, owner: str) -> None:
        self._plan, self._space, self._owner = plan, plan.space, owner
        self._positions = {cell: position for position, cell in enumerate(plan.space.cells(), 1)}

    def id(self, cell: Cell) -> str:
        """The id of the cell's run, which is also the key of the saved view of its runs."""
        return fingerprint(cell, self._owner)[:16]

    def undecided(self, cell: Cell, experiment: str) -> TrackedRun:
        """The run of a cell that has no row in the table yet."""
        name = "/".join(cell)
        tags = {**cell._asdict(), "cell": name, "stage": "cell", "current": "true", "status": "running"}
        return TrackedRun(
            id=self.id(cell),
            name=name,
            started=time.time(),
            status="RUNNING",
            tags=tags | {"position": f"{self._positions[cell]:04}"},
            version="undecided",
            description=f"[This cell's runs, best first]({runs_link(experiment, self.id(cell))})",
        )

    def decided(self, row: dict[str, Any], experiment: str) -> TrackedRun:
        """The run that holds a row: settings as parameters, other numbers as metrics and words as tags."""
        cell = Cell(*(row[name] for name in Cell._fields))
        run, others, params = self.undecided(cell, experiment), dict(row), {}
        for name, domain in self._space.domains(cell).items():
            value = others.pop(f"setting_{name}" if f"setting_{name}" in row else name, None)
            if not _is_missing(value):
                params[name] = int(value) if _holds_integers(domain) and value == int(value) else value
        scores = {name: value for name, value in others.items() if isinstance(value, int | float)}
        words = {name: value for name, value in others.items() if isinstance(value, str)}
        cleared = {name: "" for name, value in others.items() if _is_missing(value)}
        tags = {**run.tags, **cleared, **words}
        version = fingerprint(params, scores, tags)[:16]
        run = replace(run, params=params, scores=scores, tags=tags, version=version)
        return replace(run, status="FINISHED" if row["status"] == "finished" else "FAILED")

    def saved_views(self) -> dict[str, str]:
        """The experiment's tags that hold the view of the table, and a view of each cell's runs."""
        key = f"{TABLE_VIEW}-{self._owner[:8]}" if self._owner else TABLE_VIEW
        views = {self.id(cell): self._view_of_runs(cell) for cell in self._positions}
        return {_SAVED_VIEW + key: view for key, view in (views | {key: self._view_of_table()}).items()}

    def _view_of_table(self) -> str:
        objectives = [self._plan.objective_of(dataset).column for dataset in self._space.datasets]
        metrics = [self._plan.facts_of(dataset).metrics for dataset in self._space.datasets]
        columns = [
            *_columns("metrics", [name for column in objectives for name in (column, f"{column}_ci")]),
            *_columns("params", [name for cell in self._positions for name in self._space.varied(cell)]),
            *_columns("tags", [f"{column}_verdict" for column in objectives]),
            *_columns("metrics", [metric.column for own in metrics for metric in own if metric.best]),
        ]
        query, title = "tags.stage = 'cell' and tags.current = 'true'", "Best-of table"
        if self._owner:
            query += f" and tags.`study.folder` = '{self._owner}'"
            title += f" of folder {self._owner[:8]}"
        longest_name = max(len("/".join(cell)) for cell in self._positions)
        return _saved_view(title, query, "tags.`position`", True, columns, longest_name)

    def _view_of_runs(self, cell: Cell) -> str:
        objective, name = self._plan.objective_of(cell.dataset), "/".join(cell)
        figures = [score_name(objective, held_out) for held_out in (self._space.select_on, "test")]
        columns = [
            *_columns("metrics", figures),
            *_columns("params", self._space.varied(cell)),
            *_columns("tags", ["status", "winner"]),
        ]
        query = f"tags.cell_id = '{self.id(cell)}' and tags.current = 'true'"
        longest_name = len(f"{name} #000 final seed 00")
        return _saved_view(
            f"Runs of {name}", query, columns[0], objective.best == "min", columns, longest_name
        )


def _columns(kind: str, names: list[str]) -> list[str]:
    return [f"{kind}.`{name}`" for name in names]


def _saved_view(
    title: str, query: str, order: str, ascending: bool, columns: list[str], name_length: int
) -> str:
    """A view as MLflow's UI saves it, with columns that are wide enough to read."""
    widths = {_NAME_COLUMN: min(7 * name_length + 50, 500), _DATE_COLUMN: 44}  # of the date, its icon
    widths |= {column: max(82, 7 * len(column.split("`")[1]) + 30) for column in columns}
    state = {
        "searchFilter": query,
        "orderByKey": order,
        "orderByAsc": ascending,
        "selectedColumns": list(dict.fromkeys(columns)),
        "columnOrder": list(widths),
        "columnWidths": widths,
    }
    return json.dumps({"name": title, "createdAt": 0, "state": json.dumps(state)})


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _holds_integers(domain: Domain) -> bool:
    """A table's column turns integers into floats if another row leaves it empty."""
    return domain.integer if isinstance(domain, Range) else all(type(choice) is int for choice in domain)

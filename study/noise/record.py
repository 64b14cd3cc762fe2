"""Where an experiment's results go: the terminal, its report folder and MLflow."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pandas as pd
import rich.table
import torch
from rich import box
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from study.noise.options import Settings
from study.report.formats import to_csv
from study.report.page import Code, Section, Table, render_page
from study.store.files import write_text
from study.views.plain import RunLog
from study.views.runs import TrackedRun
from trimsgd.spec import fingerprint


class Record:
    """One invocation's output."""

    def __init__(
        self, experiment: str, settings: Settings, root: Path, device: str, console: Console
    ) -> None:
        self.experiment, self.settings, self.root, self.device = experiment, settings, root, device
        self._console, self._name, self._started = console, f"noise-{experiment}", time.time()
        self._log: RunLog | None = None

    def progress(self) -> Progress:
        return Progress(*Progress.get_default_columns(), TimeElapsedColumn(), console=self._console)

    def say(self, message: str) -> None:
        self._console.print(message, markup=False, emoji=False, highlight=False, soft_wrap=True)

    def track(
        self,
        results: pd.DataFrame,
        by: str,
        step: str | None,
        status: Literal["RUNNING", "FINISHED", "FAILED", "KILLED"],
        artifacts: tuple[Path, ...] = (),
    ) -> None:
        """Bring MLflow in line with `results`: a run for each value of the column `by`.

        The same settings always write to the same runs. This waits for MLflow unless they are still RUNNING.
        """
        settings, runs = self.settings.texts(), []
        for value, rows in results.groupby(by, sort=False):
            curves = (rows.set_index(step) if step else rows.reset_index(drop=True)).drop(columns=by)
            runs.append(
                TrackedRun(
                    id=fingerprint(self._name, settings, str(value)),
                    name=value if isinstance(value, str) else f"{by} {value}",
                    started=self._started,
                    ended=None if status == "RUNNING" else time.time(),
                    status=status,
                    params=settings | {by: value},
                    tags={"device": self.device, "torch": torch.__version__},
                    curves={str(name): curve.to_dict() for name, curve in curves.items()},
                    artifacts=artifacts,
                )
            )
        self._log = self._log or RunLog(self.root, self._name, self.say)
        self._log.write(runs)
        if status != "RUNNING":
            self._log.close()
            self._log = None

    def publish(
        self, title: str, summary: Table, sections: Sequence[Section], **tables: pd.DataFrame
    ) -> tuple[Path, ...]:
        """Print the summary, write the report and a CSV file for each table, and return those files."""
        folder = self.root / "reports" / self._name
        options = [word for change in self.settings.changes() for word in ("--set", change)]
        command = shlex.join(["python", "-m", "study", "noise", self.experiment, *options])
        rows = list(self.settings.texts().items())
        listed = Table("Every setting, defaults included.", ["setting", "value"], rows, labels=2)
        sections = [Section("Result", [summary]), *sections, Section("Settings", [Code(command), listed])]
        subtitle = f"After Zhu, Wu, Yu, Wu and Ma (ICML 2019). PyTorch {torch.__version__} on {self.device}."
        files = {folder / f"{name}.csv": to_csv(table) for name, table in tables.items()}
        files[folder / "report.html"] = render_page(title, sections, subtitle)
        for path, text in files.items():
            write_text(path, text)

        columns = (rich.table.Column(name, overflow="fold") for name in summary.header)
        shown = rich.table.Table(*columns, box=box.SIMPLE_HEAD)
        for row in summary.entries:
            shown.add_row(*(cell.text for cell in row))
        self._console.print(shown)
        self.say(f"{summary.caption}\n\nReport: {folder / 'report.html'}")
        return tuple(files)

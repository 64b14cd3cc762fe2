"""Where a launch's messages, progress and table go: a terminal, a pipe or a notebook."""

import html
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from rich import progress
from rich.console import Console

if TYPE_CHECKING:
    from study.results import Results
    from study.run.progress import Display

_LINE_SECONDS = 30  # between lines of progress, where the output is no terminal
_REDRAW_SECONDS = 0.5


class PlainConsole(Console):
    """Prints users' text as it is, never as markup, and falls silent once its reader has gone."""

    def __init__(self, stderr: bool = False, quiet: bool = False) -> None:
        super().__init__(
            stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False, force_jupyter=False
        )

    def on_broken_pipe(self) -> None:
        self.quiet = True
        with suppress(OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), self.file.fileno())  # or Python would fail to flush it at its exit


class Output:
    """What one launch shows."""

    def __init__(self, quiet: bool = False) -> None:
        self.console = PlainConsole(quiet=quiet)
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        self._in_notebook = hasattr(shell, "kernel") and not quiet

    def say(self, message: str) -> None:
        """Print a message, leaving its line breaks to the terminal."""
        self.console.print(message, soft_wrap=True)

    def table(self, results: "Results") -> None:
        """Show the answer and the best-of table."""
        if self._in_notebook:
            from IPython.display import display

            display(results)
        else:
            from study.report import print_table

            print_table(results, self.console)

    @contextmanager
    def progress(self) -> Iterator["Display"]:
        """A bar on a terminal and in a notebook, and a line now and then elsewhere."""
        if self._in_notebook:
            with _notebook_bar() as display:
                yield display
        elif self.console.is_terminal and not self.console.quiet:
            columns = (progress.BarColumn(), progress.TextColumn("{task.description}"))
            streams: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False}
            with progress.Progress(
                *columns, console=self.console, transient=True, refresh_per_second=2, **streams
            ) as bar:
                task = bar.add_task("starting", total=1)
                yield lambda text, share: bar.update(task, description=text, completed=share)
        else:
            yield _at_most_every(_LINE_SECONDS, lambda text, _: self.say(text))


@contextmanager
def _notebook_bar() -> Iterator["Display"]:
    from IPython.display import HTML, display

    def bar(text: str, share: float) -> HTML:
        return HTML(f'<progress value="{share:.3f}"></progress> {html.escape(text)}')

    handle = display(bar("starting", 0), display_id=True)
    redraw = _at_most_every(_REDRAW_SECONDS, lambda text, share: handle.update(bar(text, share)))
    latest = ("nothing to train", 1.0)

    def show(text: str, share: float) -> None:
        nonlocal latest
        latest = text, share
        redraw(text, share)

    try:
        yield show
    finally:
        handle.update(bar(*latest))


def _at_most_every(seconds: float, display: "Display") -> "Display":
    shown = time.monotonic()

    def sometimes(text: str, share: float) -> None:
        nonlocal shown
        if time.monotonic() - shown >= seconds:
            shown = time.monotonic()
            display(text, share)

    return sometimes

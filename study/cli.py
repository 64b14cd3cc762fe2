"""The command line. Each command imports what it needs, so that help and refusals come at once."""

import shlex
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from trimsgd.errors import Failure, InputError

app = typer.Typer(
    help="Is this optimizer really better? Search each one fairly, train in packs, and compare the best.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _home(path: Path | None) -> Path | None:
    return path and path.expanduser()


Root = Annotated[Path, typer.Option(metavar="DIR", help="The results folder.", callback=_home)]
DataDir = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A torchvision root; by default in your cache folder.", callback=_home),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; may be repeated.")
]
Device = Annotated[
    str | None, typer.Option(metavar="D", help="cpu, cuda or cuda:0,cuda:1; by default every GPU, else cpu.")
]
_ROOT = Path("mlruns")


class Experiment(StrEnum):
    """The experiments of the noise lab."""

    TOY = "toy"
    HIDDEN_LAYER = "hidden-layer"
    FASHION = "fashion"


def _console(stderr: bool = False) -> Console:
    """Users' text is printed as it is, never read as markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


@app.command()
def launch(
    space: Annotated[
        str,
        typer.Argument(help="A space file, or a ready study: quick, paper, reproduction, ablation, joint."),
    ] = "quick",
    overrides: Overrides = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the runs and estimate the time.")] = False,
    device: Device = None,
    workers: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=1024, help="By default one per GPU or core.")
    ] = None,
    pack_size: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The most runs that train together.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDR", help="Train on this Dask cluster.")] = None,
    tracking_uri: Annotated[
        str | None, typer.Option(metavar="URI", help="Log to this MLflow server.")
    ] = None,
    storage: Annotated[
        str | None, typer.Option(metavar="URL", help="Keep Optuna's view in PostgreSQL.")
    ] = None,
    root: Root = _ROOT,
    data_dir: DataDir = None,
) -> None:
    """Run a study, or go on with it, and print the best-of table."""
    from study.space import load_space

    resolved = load_space(space, overrides or ())
    if scheduler and workers:
        raise InputError("--workers is for local processes; with --scheduler, the cluster's workers train.")
    from study.launcher.planning import Options

    words = [
        "python",
        "-m",
        "study",
        "launch",
        space,
        *(w for text in overrides or () for w in ("--set", text)),
    ]
    options = Options(
        root, shlex.join(words), data_dir, device, workers, pack_size, scheduler, tracking_uri, storage
    )
    if dry_run:
        from study.launcher.dry_run import dry_run as estimate

        estimate(resolved, options, _console())
        return
    from study.launcher.launch import launch as run

    try:
        if not run(resolved, options, _console()):
            raise typer.Exit(1)
    except KeyboardInterrupt:
        _console(stderr=True).print("Interrupted. The same command goes on from here.")
        raise


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(help="A study; by default all.")] = None, root: Root = _ROOT
) -> None:
    """Show how far the studies have come."""
    from study.search.status import status as show

    show(root, name, _console())


@app.command()
def report(
    name: Annotated[str | None, typer.Argument(help="A study; by default the one launched last.")] = None,
    root: Root = _ROOT,
) -> None:
    """Write the tables and report.html of a study, finished or not."""
    from study.launcher.launch import report as write
    from study.search.replay import load_state

    write(load_state(root, name), root, _console())


@app.command()
def ui(
    root: Root = _ROOT,
    mlflow_port: Annotated[
        int, typer.Option(metavar="PORT", min=0, max=65535, help="0: any free one.")
    ] = 5000,
    optuna_port: Annotated[
        int, typer.Option(metavar="PORT", min=0, max=65535, help="0: any free one.")
    ] = 8080,
) -> None:
    """Serve the MLflow UI and the Optuna dashboard on loopback, until Ctrl-C."""
    from study.views.ui import serve

    serve(root, mlflow_port, optuna_port)


@app.command()
def data(
    name: Annotated[str, typer.Argument(help="A built-in data set, such as mnist.")],
    source: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="DIR", help="Take its files from here, gzipped or not.", callback=_home
        ),
    ] = None,
    data_dir: DataDir = None,
) -> None:
    """Download a data set, or take it from local files, and verify it."""
    from study.store.folders import data_folder
    from trimsgd.data import install

    _console().print(f"{name} is ready in {install(name, data_folder(data_dir), source)}", soft_wrap=True)


@app.command()
def noise(
    experiment: Experiment,
    overrides: Overrides = None,
    device: Device = None,
    root: Root = _ROOT,
    data_dir: DataDir = None,
) -> None:
    """Rerun an experiment on the anisotropic noise of SGD."""
    from study.noise import run
    from study.store.folders import data_folder
    from study.store.lock import writing

    with writing(root, f"the noise experiment {experiment}"):
        run(experiment.value, overrides or (), root, data_folder(data_dir), device, _console())


def main() -> None:
    """Exit with 0 when done, 2 on bad input, 130 when interrupted and 1 on any other failure."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="python -m study")
    except (InputError, Failure, OSError) as error:
        advice = ". Nothing is lost: mend that, and give the same command again." * isinstance(error, OSError)
        _console(stderr=True).print(f"Error: {error}{advice}", soft_wrap=True)
        sys.exit(2 if isinstance(error, InputError) else 1)

"""The command line. Each command imports what it needs, so that help and refusals come at once."""

import signal
import sys
import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from study.launcher.output import Output, PlainConsole
from trimsgd.errors import NO_WINDOWS, Failure, InputError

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


@app.command()
def launch(
    space: Annotated[
        str,
        typer.Argument(
            help="A space file, or a ready study: quick, baselines, noisy-labels, joint, paper, ablation "
            "or reproduction."
        ),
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
    tracking: Annotated[
        bool, typer.Option(help="Show the study in MLflow and Optuna. A later launch catches them up.")
    ] = True,
    weights: Annotated[
        bool,
        typer.Option("--weights", help="Train the winners' test runs again where their weights are missing."),
    ] = False,
    root: Root = _ROOT,
    data_dir: DataDir = None,
) -> None:
    """Run a study, or go on with it, and print the best-of table."""
    from study import launch as run

    try:
        run(
            space,
            set=overrides or (),
            dry_run=dry_run,
            device=device,
            workers=workers,
            pack_size=pack_size,
            scheduler=scheduler,
            tracking_uri=tracking_uri,
            storage=storage,
            tracking=tracking,
            weights=weights,
            root=root,
            data_dir=data_dir,
        )
    except KeyboardInterrupt:
        PlainConsole(stderr=True).print("Interrupted. The same command goes on from here.")
        raise


@app.command()
def status(
    name: Annotated[str | None, typer.Argument(help="A study; by default all.")] = None, root: Root = _ROOT
) -> None:
    """Show how far the studies have come."""
    from study.search.status import status as show

    show(root, name, PlainConsole())


@app.command()
def report(
    name: Annotated[str | None, typer.Argument(help="A study; by default the one launched last.")] = None,
    root: Root = _ROOT,
) -> None:
    """Write the tables and report.html of a study, finished or not."""
    from study.launcher.launch import report as write
    from study.search.replay import load_state

    write(load_state(root, name), root, Output())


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

    PlainConsole().print(f"{name} is ready in {install(name, data_folder(data_dir), source)}", soft_wrap=True)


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
        run(experiment.value, overrides or (), root, data_folder(data_dir), device, PlainConsole())


def run(arguments: list[str]) -> int:
    """The exit status: 0 when done, 2 on bad input, 130 when interrupted and 1 on any other failure."""
    try:
        app(arguments, prog_name="python -m study")
    except SystemExit as done:
        return int(done.code or 0)
    except (InputError, Failure, OSError) as error:
        advice = ". Nothing is lost: mend that, and give the same command again."
        message = f"Error: {error}{advice if isinstance(error, OSError) else ''}"
        PlainConsole(stderr=True).print(message, soft_wrap=True)
        return 2 if isinstance(error, InputError) else 1
    return 0


def main() -> None:
    """The command, as a process of its own."""
    if sys.platform == "win32":
        sys.exit(f"Error: {NO_WINDOWS}")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    for stop in (signal.SIGINT, signal.SIGTERM):  # a shell's background job would ignore the former
        signal.signal(stop, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))

"""`python -m study noise`: the three experiments of Zhu, Wu, Yu, Wu and Ma (ICML 2019)."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from study.noise.options import Fashion, HiddenLayer, Settings, Toy
from trimsgd.errors import InputError

EXPERIMENTS: dict[str, type[Settings]] = {"toy": Toy, "hidden-layer": HiddenLayer, "fashion": Fashion}


def run(
    experiment: str,
    overrides: Sequence[str],
    root: Path,
    data_dir: Path,
    device: str | None,
    console: Console,
) -> None:
    """Run an experiment into `root`, whose lock the caller holds. Only `fashion` uses the device."""
    if experiment not in EXPERIMENTS:
        raise InputError(f"There is no experiment {experiment!r}. Choose from {', '.join(EXPERIMENTS)}.")
    settings = EXPERIMENTS[experiment].parse(overrides)

    import torch

    from study.noise import experiments
    from study.noise.record import Record
    from trimsgd import devices
    from trimsgd.data import load

    device = devices.first(device)
    record = Record(experiment, settings, root, device if isinstance(settings, Fashion) else "cpu", console)
    if isinstance(settings, Fashion):
        for note in devices.describe(device, 1).notes:
            record.say(note)
    else:
        torch.set_num_threads(1)  # over tensors this small, several would mostly wait for each other
    match settings:
        case Toy():
            experiments.run_toy(settings, record)
        case HiddenLayer():
            experiments.run_hidden_layer(settings, record)
        case Fashion():
            experiments.run_fashion(settings, record, load("fashion-mnist", data_dir))

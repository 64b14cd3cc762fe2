"""The search on real training with `digits`. Each command prints a table of docs/search.md.

python tests/measure_search.py twins FOLDER    how often a copy of Adam loses to another
python tests/measure_search.py rates FOLDER    found rates against a 20-point grid

Studies that FOLDER holds are not trained again.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import yaml

from study.results import load

TWIN_STUDIES, RIVAL_STUDIES = 40, 10

FEEBLE = """\
import torch


class Feeble(torch.optim.Adam):
    '''Adam with a hundredth of the rate, so that its best rate is near 1: 1,000 times its default.'''

    def __init__(self, params, lr=1e-3):
        super().__init__(params, lr=lr)

    def step(self):
        rates = [group["lr"] for group in self.param_groups]
        for group in self.param_groups:
            group["lr"] = group["lr"] / 100
        super().step()
        for group, rate in zip(self.param_groups, rates):
            group["lr"] = rate
"""


def launch(folder, name, **space):
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump({"datasets": "digits", "models": "nn2", "precision": "float32"} | space))
    root = folder / name
    if not (root / "reports").exists():
        command = [sys.executable, "-m", "study", "launch", path, "--root", root, "--workers", "1"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return load(name, root)


def adam(low, high):
    return {"rule": "adam", "lr": {"low": low, "high": high, "log": True}, "noise": {"low": 0, "high": 0.2}}


def twins(folder):
    def losers(name, seed, optimizers):
        search = {"sampler": ("random", "qmc")[seed % 2], "trials": 8, "seed": seed}
        table = launch(
            folder, f"{name}-{seed}", epochs=5, seeds=5, search=search, optimizers=optimizers
        ).table
        return list(table.optimizer[table.mean_test_loss_verdict == "worse"])

    copies = {"adam": adam(1e-4, 0.1), "higher": adam(1.5e-4, 0.15), "lower": adam(0.7e-4, 0.07)}
    lost = sum(bool(losers("twins", seed, copies)) for seed in range(TWIN_STUDIES))
    print(f"A twin lost in {lost} of {TWIN_STUDIES} studies.", flush=True)
    rivals = {"adam": adam(1e-4, 0.1), "slow": adam(1e-7, 1e-4)}
    lost = sum(losers("rival", seed, rivals) == ["slow"] for seed in range(RIVAL_STUDIES))
    print(f"The rival with low rates lost in {lost} of {RIVAL_STUDIES} studies.")


def rates(folder):
    (folder / "feeble.py").write_text(FEEBLE)
    rules = {"sgd": "sgd", "adam": "adam", "feeble": "feeble.py:Feeble"}
    spans = {"sgd": (3e-3, 3), "adam": (1e-4, 0.1), "feeble": (0.01, 10)}
    unset = {label: {"rule": rule} for label, rule in rules.items()}
    grids = {
        label: {"rule": rule, "lr": [float(f"{rate:.3g}") for rate in np.geomspace(*spans[label], 20)]}
        for label, rule in rules.items()
    }
    found = launch(folder, "found", epochs=10, seeds=5, optimizers=unset)
    grid = launch(folder, "grid", epochs=10, seeds=5, optimizers=grids)
    print("| Optimizer | First rate | Trials | Found rate | Test loss | The grid's rate | Its test loss |")
    print("|---|---|---|---|---|---|---|")
    first = found.trials.groupby("optimizer").lr.first()
    for ours, best in zip(found.table.itertuples(), grid.table.itertuples(), strict=True):
        both = [
            f"{row.lr:g} | {row.mean_test_loss:.3f} ± {row.mean_test_loss_ci:.3f}" for row in (ours, best)
        ]
        print(f"| `{ours.optimizer}` | {first[ours.optimizer]:g} | {ours.trials} | {' | '.join(both)} |")


if __name__ == "__main__":
    folder = Path(sys.argv[2]).resolve()
    folder.mkdir(exist_ok=True)
    {"twins": twins, "rates": rates}[sys.argv[1]](folder)

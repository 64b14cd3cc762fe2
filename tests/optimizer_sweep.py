"""Train every class of `torch.optim` and `pytorch_optimizer` by name, and compare it with a plain loop.

python tests/optimizer_sweep.py [NAME ...]
"""

import inspect
import sys
import warnings
from collections import Counter
from dataclasses import replace
from importlib import import_module
from itertools import product

import torch

import plain_loop
from small import alone, few_digits, gaps, run_of, vectors
from trimsgd import devices
from trimsgd.errors import InputError
from trimsgd.train.probe import probe

LIBRARIES = ("torch.optim", "pytorch_optimizer")
REQUIRED = {
    "base_optimizer": "torch.optim:SGD",
    "optimizer": "torch.optim:SGD",
    "num_iterations": 16,
    "num_data": 100,
}
"""What a user would have to give the classes that ask for it."""
MARKED_GROUPS = {"AdaGO", "AdaMuon", "Muon", "MuonClip", "NorMuon"}
"""These want `use_muon` in each group."""


def classes():
    for library in LIBRARIES:
        for name, kind in sorted(vars(import_module(library)).items()):
            if inspect.isclass(kind) and issubclass(kind, torch.optim.Optimizer) and name != "Optimizer":
                yield f"{library}:{name}", kind


def by_hand(kind, given):
    """A function that builds the optimizer as its own documentation does."""
    parameters = inspect.signature(kind).parameters
    keywords = {
        name: torch.optim.SGD if value == "torch.optim:SGD" else value for name, value in given.items()
    }
    if "weight_decay" in parameters:
        keywords["weight_decay"] = 0.0

    def build(net):
        offered = {"params": list(net.parameters()), "model": net}
        if kind.__name__ in MARKED_GROUPS and kind is not torch.optim.Muon:
            hidden = net[3].weight
            rest = [p for p in net.parameters() if p is not hidden]
            offered["params"] = [{"params": [hidden], "use_muon": True}, {"params": rest, "use_muon": False}]
        if next(iter(parameters)) in ("optimizer", "base_optimizer"):
            first = next(iter(parameters))
            rest = {name: value for name, value in keywords.items() if name in parameters and name != first}
            return kind(torch.optim.SGD(net.parameters(), lr=given["lr"]), **rest)
        return kind(**{name: value for name, value in offered.items() if name in parameters}, **keywords)

    return build


def in_plain_loop(run, kind, given):
    """The weights at the end and at the start, by the first way of stepping that works; None if none does."""
    closures = ["again", None] if "closure" in inspect.signature(kind.step).parameters else [None]
    for create_graph, closure in product((False, True), closures):
        try:
            _, end, start = plain_loop.train(
                run, few_digits(), optimize=by_hand(kind, given), closure=closure, create_graph=create_graph
            )
        except Exception:
            continue
        if end.isfinite().all() and not torch.equal(end, start):
            return end[None], start[None]
    return None


def verdict(reference, kind):
    parameters = inspect.signature(kind).parameters
    default = parameters["lr"].default if "lr" in parameters else None
    given = {name: value for name, value in REQUIRED.items() if name in parameters}
    given["lr"] = default if isinstance(default, float) else 0.01
    run = replace(run_of("nn2", reference, 0, {"width": 16}, noise=0.1, trim=0.2, **given), epochs=4)
    wanted = in_plain_loop(run, kind, given)
    try:
        traits = probe([run], few_digits()).traits
        training = alone(run, few_digits(), traits)
    except InputError as error:
        return "refused" if wanted else "neither trains", str(error)
    if wanted is None:
        return "no plain loop", ""
    if training.outcomes[0].status == "diverged":
        return "differs", "diverged"
    gap = gaps(vectors(training), *wanted).item()
    detail = f"{traits.route} route, gap {gap:.1e}"
    if gap >= 0.02:  # a decomposition can amplify the rounding in which the routes differ
        exact = gaps(vectors(alone(run, few_digits(), replace(traits, route="plain"))), *wanted).item()
        return "differs", f"{detail}; in the plain loop {exact:.1e}"
    return "agrees", detail


if __name__ == "__main__":
    devices.prepare("cpu")
    warnings.simplefilter("ignore")
    counts = Counter()
    for reference, kind in classes():
        if not sys.argv[1:] or kind.__name__ in sys.argv[1:]:
            word, detail = verdict(reference, kind)
            counts[word] += 1
            print(f"{reference}: {word}. {detail}", flush=True)
    trainable = counts["agrees"] + counts["differs"] + counts["refused"]
    print(f"{dict(counts)}\n{counts['agrees']} of the {trainable} that a plain loop trains agree with it.")
    sys.exit(counts["agrees"] < 0.98 * trainable)

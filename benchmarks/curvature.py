"""Top eigenpairs and trace of the 11,330-parameter network's Hessian, beside curvlinops.

    pip install curvlinops-for-pytorch
    python benchmarks/curvature.py [--data-dir DIR] [--checkpoint FILE.npz]

Both sides get the same nn.Module, one thread, and the same algorithms: ARPACK at one tolerance, then
Hutchinson's estimator with the eigenpairs taken out. So they are equally accurate, which is checked in
float64. The peer also gets its fastest batch size, memory layout and number of vectors at once.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from curvlinops import HessianLinearOperator
from scipy.sparse.linalg import eigsh
from torch import Tensor, nn

from study.noise.fashion import Lab
from study.noise.options import Fashion
from study.store.folders import data_folder
from trimsgd import data
from trimsgd.curvature import Eigenpairs, Estimate, Landscape

RANK, TOLERANCE, PROBES = 20, 1e-3, 32
Result = tuple[Eigenpairs, Estimate, float, float]
"""With the CPU seconds of each of the two."""


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    began = time.process_time()
    return work(), time.process_time() - began


def network(theta: Tensor) -> nn.Module:
    model = nn.Sequential(
        *(layer for inputs in (1, 10) for layer in (nn.Conv2d(inputs, 10, 5), nn.MaxPool2d(2), nn.ReLU())),
        *(nn.Flatten(), nn.Linear(160, 50), nn.ReLU(), nn.Linear(50, 10)),
    )
    nn.utils.vector_to_parameters(theta.clone(), model.parameters())
    return model


def ours(model: nn.Module, images: Tensor, labels: Tensor, seed: int) -> Result:
    generator = torch.Generator().manual_seed(seed)

    def eigenpairs() -> tuple[Any, Eigenpairs]:
        landscape = Landscape.of_module(model, nn.CrossEntropyLoss(), images, labels, chunk=100, width=1)
        hessian = landscape.hessian(landscape.theta)
        return hessian, hessian.eigenpairs(RANK, generator, tolerance=TOLERANCE)

    (hessian, top), first = timed(eigenpairs)
    trace, second = timed(lambda: hessian.trace(PROBES, generator, known=top))
    return top, trace, first, second


def tune_peer(model: nn.Module, images: Tensor, labels: Tensor) -> tuple[Any, Any, int]:
    """Its fastest operator for one vector, and its fastest operator and width for many."""
    layouts = (images, images[:, 0, ..., None].permute(0, 3, 1, 2))
    costs = []
    for pixels, size, width in product(layouts, (50, 100, 200, 400), (1, 4, 16)):
        batches = list(zip(pixels.split(size), labels.split(size), strict=True))
        operator = HessianLinearOperator(
            model, nn.CrossEntropyLoss(), list(model.parameters()), batches, check_deterministic=False
        )
        multiply = partial(operator.__matmul__, torch.randn(operator.shape[0], width))
        costs.append(
            (min(timed(multiply)[1] for _ in range(3 if width == 1 else 1)) / width, operator, width)
        )
    costs.sort(key=lambda cost: cost[0])
    return next(operator for _, operator, width in costs if width == 1), *costs[0][1:]


def peer(single: Any, block: Any, width: int, seed: int) -> Result:
    generator, size = torch.Generator().manual_seed(seed), single.shape[0]
    start = torch.randn(size, generator=generator).numpy()
    (values, vectors), first = timed(
        lambda: eigsh(single.to_scipy(), RANK, which="LA", v0=start, ncv=2 * RANK + 8, tol=TOLERANCE)
    )
    top = Eigenpairs(torch.from_numpy(values).float(), torch.from_numpy(vectors.T).float()).top(RANK)

    def estimate() -> Estimate:
        signs = torch.randint(2, (PROBES, size), generator=generator) * 2.0 - 1
        signs -= signs @ top.vectors.T @ top.vectors
        samples = [((block @ rows.T).T * rows).sum(1) for rows in signs.split(width)]
        return Estimate.mean_of(torch.cat(samples) + top.values.sum())

    trace, second = timed(estimate)
    return top, trace, first, second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--checkpoint", type=Path, help="of `study noise fashion`; default: 600 steps of GD")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)

    sets = data.load("fashion-mnist", data_folder(options.data_dir))
    landscape = Lab(Fashion(), sets, Path(), "cpu").landscape
    theta, images, labels = landscape.theta, landscape.inputs[:, None], landscape.labels
    if options.checkpoint:
        theta = torch.from_numpy(np.load(options.checkpoint)["theta"])
    for _ in range(0 if options.checkpoint else 600):
        theta = theta - Fashion.gd_lr * landscape.gradient(theta)
    model = network(theta)

    sides = {"trimsgd": partial(ours, model, images, labels)}
    sides["curvlinops"] = partial(peer, *tune_peer(model, images, labels))
    rounds = [{name: side(seed) for name, side in sides.items()} for seed in range(options.repeats)]

    exact = Landscape.of_module(copy.deepcopy(model).double(), nn.CrossEntropyLoss(), images.double(), labels)
    hessian, medians = exact.hessian(exact.theta), []
    print(f"torch {torch.__version__}, one thread, CPU seconds, medians of {options.repeats}")
    for name in sides:
        (values, vectors), trace, *_ = rounds[0][name]
        residual = ((hessian(vectors.double()) - values[:, None] * vectors).norm(dim=1) / values).max()
        first, second = (statistics.median(each[name][part] for each in rounds) for part in (2, 3))
        medians.append(np.array([first, second, first + second]))
        print(
            f"{name:<11} top {RANK}: {first:5.2f} s, λ₁ {values[0]:.4f}, last {values[-1]:.4f}, "
            f"worst residual {residual:.1e}; trace: {second:5.2f} s, {trace.value:.1f} ± {trace.error:.1f}"
        )
    print(
        "curvlinops / trimsgd: eigenpairs {:.2f}×, trace {:.2f}×, both {:.2f}×".format(
            *medians[1] / medians[0]
        )
    )


if __name__ == "__main__":
    main()

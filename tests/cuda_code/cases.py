"""Packs and data to check the CUDA code with."""

from dataclasses import replace

import torch

from small import mixed_pack, run_of
from trimsgd.spec import Pack
from trimsgd.train.resident import Resident

RECIPES = {"clip": 1.0, "ema": 0.9, "mixup": 0.2, "label_smoothing": 0.1, "augment": "crop-flip"}

# Gigabytes that one step of a `full_pack` may move in bfloat16: about 5% over the count.
BUDGETS = {
    "nn2": {"sgd": 2.05, "rmsprop": 2.05, "adam": 2.6, "adamw": 2.6, "acc-sgd": 2.05, "entropy-sgd": 2.95},
    "nn3": {"sgd": 2.65, "rmsprop": 2.65, "adam": 3.35, "adamw": 3.35, "acc-sgd": 2.65, "entropy-sgd": 3.75},
    "lenet": {"sgd": 6.4, "rmsprop": 6.4, "adam": 7.25, "adamw": 7.25, "acc-sgd": 6.4, "entropy-sgd": 7.8},
}


def full_pack(model, rule, precision):
    """As the paper's study fills a GPU: ten seeds of 24 runs, in batches of 128."""
    runs = (run_of(model, rule, at // 24, batch_size=128, noise=0.1, trim=0.2) for at in range(240))
    return Pack(tuple(replace(run, precision=precision) for run in runs))


def like_mnist():
    """Data of that size without values, so that a pack takes no memory."""
    x = torch.empty(60_000, 1, 28, 28, dtype=torch.uint8, device="meta")
    y = torch.empty(60_000, dtype=torch.long, device="meta")
    return Resident(x, y, x[:10_000], y[:10_000], 10)


def small_pack(model, rule, precision="float32", **settings):
    """Four unlike runs of two epochs. Dense networks are narrow."""
    arguments = {} if model == "lenet" else {"width": 20}
    runs = mixed_pack(model, rule, precision=precision, epochs=2, arguments=arguments).runs
    return Pack(tuple(replace(run, settings=run.settings | settings) for run in runs))


def small_images(batches):
    """With two channels and odd sides, so that pooling leaves a row out."""
    generator, count = torch.Generator().manual_seed(0), 24 * batches
    x = torch.randint(256, (count, 2, 17, 16), dtype=torch.uint8, generator=generator)
    y = torch.randint(10, (count,), generator=generator)
    return Resident(x, y, x, y, 10)


def assert_within_budget(launches, model, rule):
    """A count far below the budget means that the counting is broken, or that the budget should come down."""
    gigabytes = sum(launch.bytes for launch in launches) / 1e9
    print(f"{model}, {rule}: {len(launches)} launches move {gigabytes:.2f} GB")
    largest = sorted(launches, key=lambda launch: -launch.bytes)[:10]
    assert 0.75 * BUDGETS[model][rule] < gigabytes <= BUDGETS[model][rule], largest

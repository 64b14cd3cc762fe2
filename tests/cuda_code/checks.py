"""What is asked of a case. These run in a process of `on_card`, for any route that has `.packed`."""

import warnings
from dataclasses import replace

import torch

from small import alone, start_of, vectors
from trimsgd.train.probe.brief import trained
from trimsgd.train.training import Training


def launches(pack, data, method="step"):
    """Compiles every kernel of that method of the pack's program, and gives its launches with their bytes."""
    from cuda_code import survey

    return survey.launches(Training(pack, data), method)


def interpreted(pack, data):
    """Each run's weights after training with the CUDA code, after the plain loop, and at the start."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Training without")
        got = vectors(trained(replace(pack, compile=True), data))
    wanted = torch.cat([vectors(alone(replace(run, precision="float32"), data)) for run in pack.runs])
    return got, wanted, start_of(pack, data)

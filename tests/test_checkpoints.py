"""A pack's state on its way from a worker, and into the halves of the pack."""

import threading
from dataclasses import replace

import pytest
import torch

from small import DEVICES, assert_close, few_digits, mixed_pack, start_of, vectors
from study.run.checkpoints import Checkpoint, Checkpoints
from study.run.courier import Courier
from study.run.news import Reached, Saved, Spent
from study.run.orders import Intervals
from trimsgd.memory import is_out_of_memory
from trimsgd.train.checkpoint import Snapshot
from trimsgd.train.probe.brief import trained
from trimsgd.train.training import Training


@pytest.mark.parametrize("device", DEVICES)
def test_a_checkpoint_that_is_sent_late_has_the_state_of_its_own_epoch(device):
    pack, data = mixed_pack("nn2", "adam"), few_digits(device)
    sent, gate = [], threading.Event()
    courier = Courier(lambda news: gate.wait(60) and sent.append(news), Intervals(0, 0))
    training = Training(pack, data)
    while not training.done:
        training.advance()
        courier.after_epoch(training, Spent("", 0, 0))
    gate.set()
    courier.close()
    assert list(map(type, sent)) == [Reached, Saved]
    assert Training(pack, data, sent[1].checkpoint).epoch == sent[0].epochs == 1
    assert trained(pack, data, sent[1].checkpoint).outcomes == training.outcomes


def test_a_copy_keeps_views_together_and_takes_parts_of_a_graph():
    flat = torch.zeros(4)
    original = Snapshot(1, 0, [], {"states": [flat, flat[2:], torch.ones(1, requires_grad=True) * 2]})
    whole, view, derived = original.copy().saved["states"]
    whole += 1
    assert (flat.tolist(), view.tolist(), derived.item()) == ([0] * 4, [1] * 2, 2)


@pytest.mark.parametrize("device", DEVICES)
def test_halves_end_like_their_pack_though_only_one_keeps_averages(device):
    pack, data = mixed_pack("nn2", "sgd"), few_digits(device)
    averaged = replace(pack.runs[3], settings={**pack.runs[3].settings, "ema": 0.5})
    pack = replace(pack, runs=(*pack.runs[:3], averaged))
    whole = Training(pack, data)
    whole.advance()
    checkpoint, ends = whole.checkpoint(), []
    for places in (range(2), range(2, 4)):
        half = Training(replace(pack, runs=pack.runs[places.start : places.stop]), data, checkpoint, places)
        assert (half.epoch, half.curves()) == (1, whole.curves()[places.start : places.stop])
        while not half.done:
            half.advance()
        ends.append(vectors(half))
    assert_close(torch.cat(ends), vectors(trained(pack, data)), start_of(pack, data))


def test_a_quarter_finds_its_place_and_the_last_part_removes_the_whole(tmp_path):
    whole = Checkpoint(Checkpoints(tmp_path, "study"), "fused", "abcd")
    first, second = whole.part("ab"), whole.part("cd")
    third, fourth = second.part("c"), second.part("d")
    of_whole, of_second = (Snapshot(epoch, 0, [], []).to_bytes() for epoch in (1, 2))
    assert fourth.load() == (None, None)
    whole.save(of_whole)
    assert fourth.load() == (of_whole, range(3, 4))
    second.save(of_second)
    assert fourth.load() == (of_second, range(1, 2))
    third.discard()
    fourth.discard()
    assert first.load() == (of_whole, range(2))
    first.discard()
    assert not list(tmp_path.glob("checkpoints/*/*"))


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError(), True),
        (torch.AcceleratorError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), True),
        (torch.AcceleratorError("CUDA error: an illegal memory access was encountered"), False),
        (RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"), False),
    ],
)
def test_only_a_lack_of_memory_counts_as_one(error, expected):
    assert is_out_of_memory(error) == expected

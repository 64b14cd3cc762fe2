"""The `datasets` section of a space, and the descriptions that it gives."""

import subprocess
import sys

import pytest
import yaml
from pydantic import TypeAdapter

from study.space.datasets import read_datasets
from study.space.nodes import parse
from trimsgd.data import DataSpec
from trimsgd.errors import InputError

ENTRIES = """
MNIST:
noisy: {data: FashionMNIST, corrupt: 40%, corruption: Pair, clean_validation: yes}
human: {data: cifar10, corruption: labels.npy}
houses: {data: houses.csv, target: "price, USD", task: regression, ignore: [a, b], decimal: ","}
houses.csv: {target: [1, 2], task: mine.py:Huber, header: false}
plays: {data: plays.txt, context: 32}
ids: {data: ids.npz, inputs: tokens}
mine: mine.py:load
theirs: package.module:load
"""


@pytest.fixture
def read(tmp_path):
    for name in ("houses.csv", "plays.txt", "ids.npz", "labels.npy"):
        (tmp_path / name).touch()
    (tmp_path / "photos").mkdir()
    return lambda text: read_datasets(parse(text.encode(), "space.yaml"), tmp_path)


def test_labels_with_settings(read):
    assert read(ENTRIES) == {
        "mnist": DataSpec("mnist"),
        "noisy": DataSpec("fashion-mnist", corrupt=0.4, corruption="pair", clean_validation=True),
        "human": DataSpec("cifar10", corruption="labels.npy"),
        "houses": DataSpec("houses.csv", "regression", "price, USD", ignore=("a", "b"), decimal="comma"),
        "houses.csv": DataSpec("houses.csv", "mine.py:Huber", ("1", "2"), header=False),
        "plays": DataSpec("plays.txt", context=32),
        "ids": DataSpec("ids.npz", inputs="tokens"),
        "mine": DataSpec("mine.py:load"),
        "theirs": DataSpec("package.module:load"),
    }


def test_a_list_may_repeat_a_set_and_hold_entries(read):
    found = read("[mnist, MNIST, photos, ./photos/, clean: {data: digits, corrupt: 0, corruption: pair}]")
    assert found == {"mnist": DataSpec("mnist"), "photos": DataSpec("photos"), "clean": DataSpec("digits")}


def test_descriptions_survive_a_space_file_and_a_plan(read):
    found, adapter = read(ENTRIES), TypeAdapter(dict[str, DataSpec])
    assert read(yaml.safe_dump({label: spec.entry() for label, spec in found.items()})) == found
    assert adapter.validate_json(adapter.dump_json(found)) == found


def test_only_paths_are_located(read, tmp_path):
    found = read(ENTRIES)
    assert [label for label, spec in found.items() if not spec.has_paths] == ["mnist", "noisy", "theirs"]
    located = {label: spec.located(tmp_path) for label, spec in found.items()}
    assert located["human"] == DataSpec("cifar10", corruption=f"{tmp_path}/labels.npy")
    assert located["houses.csv"].task == f"{tmp_path}/mine.py:Huber"
    assert located["mine"].data == f"{tmp_path}/mine.py:load"
    assert located["plays"].located("elsewhere").data == f"{tmp_path}/plays.txt"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("a: {data: houses.csv, target: y, task: regression, corrupt: 10%}", "a.corrupt: .*regression"),
        ("a: {data: mnist, context: 8}", "a.context: .*only to a text"),
        ("a: {data: photos, target: y}", "a.target: .*only to a table, and photos is a folder"),
        ("a: {data: mnist, task: regression}", "a.task: .*not for regression"),
        ("a: {data: houses.csv, target: [y, z]}", "a.target: .*one column"),
        ("a: {data: houses.csv, target: y, ignore: y}", "a.ignore: 'y' is already under `target`"),
        ("a: {data: ids.npz, vocabulary: 9}", "a.vocabulary: .*`inputs: tokens`"),
        ("a: {data: mnist, corrupt: 40}", "a.corrupt: .*Did you mean 0.4 or 40%"),
        ("a: {data: mnist, corrupt: [20%, 40%]}", "a.corrupt: .*a label of its own"),
        ("a: {data: mnist, corruption: pair}", "a.corruption: .*`corrupt: 40%`"),
        ("a: {data: mnist, corrupt: 1%, corruption: labels.npy}", "a.corrupt: the file"),
        ("a: {data: mnist, corruption: gone.npy}", "a.corruption: `gone.npy` is no path"),
        ("a: {data: houses.csv, encoding: ansi-ish}", "a.encoding: .*no text encoding"),
        ("a: {data: mnist, corupt: 1%}", "a.corupt: unknown key. Did you mean `corrupt`"),
        ("a: {corrupt: 1%}", "a: `a` is unknown"),
        ("a: mine.py", "a.data: .*`my_data.py:load`"),
        ("corrupt: 1%", "corrupt: this belongs under a label"),
        ("Digits: {corrupt: 1%}", "digits: duplicate key"),
    ],
)
def test_mistakes_are_named_with_their_line(read, entry, cause):
    with pytest.raises(InputError, match=f"space.yaml, line 2: datasets.{cause}"):
        read(f"digits:\n{entry}")


def test_a_description_needs_no_numpy():
    code = (
        "import sys; from trimsgd.data import DataSpec; DataSpec('a.csv').form; print('numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"

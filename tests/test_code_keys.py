"""Every file that a user's code loads is part of its runs' keys."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from command import rows, space_file, study
from small import PLAIN, few_digits, run_of
from trimsgd.errors import InputError
from trimsgd.plugins.file_hashes import hash_of_tree
from trimsgd.plugins.loading import LOADER
from trimsgd.plugins.references import is_installed
from trimsgd.plugins.sources import hashed, object_hash
from trimsgd.spec import Code, Pack
from trimsgd.train.probe import probe
from trimsgd.train.training import Training, train

EXAMPLE = Path(__file__).parents[1] / "examples/own"
NET = """\
import importlib, importlib.util, json, pathlib, runpy, sys, torch
HERE = pathlib.Path(__file__).parent
def by_location(path):
    spec = importlib.util.spec_from_file_location("anything", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module
class Net(torch.nn.Linear):
    calls = 0
    def __init__(self, shape, classes):
        super().__init__(784, classes)
    def forward(self, x):
        self.calls += 1
        with open(HERE / "log.txt", "a") as log:
            print(self.calls, file=log)
        return super().forward(x.flatten(1)) * (%s)
"""
WAYS = {
    "sizes.py": [
        'importlib.import_module("sizes").GAIN',
        'runpy.run_path(HERE / "sizes.py")["GAIN"]',
        '__import__("sizes").GAIN',
    ],
    "../far/sizes.py": [
        'by_location(HERE / "../far/sizes.py").GAIN',
        'sys.path.append(str(HERE.parent / "far")) or __import__("sizes").GAIN',
    ],
    "sizes.json": ['json.loads((HERE / "sizes.json").read_text())'],
    ".env": ['int((HERE / ".env").read_text())'],
    "../far/sizes.json": ['json.loads((HERE.parent / "far/sizes.json").read_text())'],
}


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    LOADER.forget()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def source_after_trying(reference):
    run = replace(run_of(reference, "sgd"), code={reference: Code(reference)})
    return hashed(Code(reference), probe([run], few_digits()).files[reference]).source


@pytest.mark.parametrize(("file", "way"), [(file, way) for file, ways in WAYS.items() for way in ways])
def test_the_hash_covers_a_file_however_it_is_loaded(tmp_path, file, way):
    reference = f"{write(tmp_path / 'near/net.py', NET % way)}:Net"
    sources = []
    for gain in (1, 2, 1):
        write(tmp_path / "near" / file, f"{'GAIN = ' if file.endswith('.py') else ''}{gain}\n")
        write(tmp_path / "near/unrelated.py", f"count = {len(sources)}\n")
        sources.append(source_after_trying(reference))
    assert sources[0] == sources[2] != sources[1]


def test_an_edit_makes_new_runs_even_in_a_file_that_is_loaded_late(tmp_path):
    write(tmp_path / "net.py", NET % 'importlib.import_module("sizes").GAIN if self.calls > 15 else 1')
    text = "datasets: digits\nmodels: net.py:Net\nepochs: 2\nseeds: 1\noptimizers: {sgd: {lr: 0.1}}"
    arguments, losses = (
        ("launch", "--no-tracking", space_file(tmp_path, text), "--root", tmp_path / "root"),
        [],
    )
    for gain in (1, 0):
        write(tmp_path / "sizes.py", f"GAIN = {gain}\n")
        assert "Your code has also loaded" in study(*arguments)
        losses.append(float(rows(tmp_path / "root", "table.csv")[0]["mean_test_loss"]))
        assert "No run was trained" in study(*arguments)
    assert losses[0] < 2 < losses[1]


@pytest.mark.long
def test_the_example_runs_outside_the_checkout_and_an_edit_makes_new_runs(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "my study")
    subprocess.run([sys.executable, folder / "make_data.py"], check=True)
    arguments = ("launch", "--no-tracking", "my study/own.yaml", "--set", "seeds=1")
    study(*arguments, cwd=tmp_path)
    table = rows(tmp_path / "mlruns", "table.csv", "own")
    losses = {(cell["model"], cell["optimizer"]): float(cell["mean_test_loss"]) for cell in table}
    assert len(losses) == 8
    assert max(losses.values()) < 1.2
    assert losses["nn2", "signum"] == pytest.approx(losses["nn2", "packed-signum"], rel=0.05)

    code = folder.rename(tmp_path / "moved") / "my_code.py"
    arguments = ("launch", "--no-tracking", "moved/own.yaml", "--set", "seeds=1", "--set", "optimizers=sgd")
    assert "No run was trained" in study(*arguments, cwd=tmp_path)
    code.write_text(code.read_text().replace("Dropout(0.1)", "Dropout(0.3)"))
    output = study(*arguments, cwd=tmp_path)
    assert "my_code.py:SmallConvNet: the code has changed" in output
    assert "Trained 3 runs" in output


def test_the_hash_covers_imports_that_have_not_run_and_a_worker_refuses_other_code(tmp_path):
    reference = f"{write(tmp_path / 'main.py', 'def lazily(): import neighbour')}:Net"
    write(tmp_path / "neighbour.py", "rate = 1\n")
    before = hashed(Code(reference))
    write(tmp_path / "neighbour.py", "rate = 2\n")
    assert hashed(Code(reference)).source != before.source
    with pytest.raises(InputError, match="differs from the code"):
        Training(Pack((replace(run_of(reference, "sgd"), code={reference: before}),), PLAIN), few_digits())


def test_the_hash_of_a_package_of_ones_own_covers_its_neighbours(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    write(tmp_path / "my_package/rules.py", "import next_door\n")
    hashes = set()
    for rate in (1, 2):
        write(tmp_path / "next_door.py", f"rate = {rate}\n")
        hashes.add(hashed(Code("my_package.rules:Mine")).source)
    assert len(hashes) == 2


def test_each_file_imports_its_own_neighbours_not_the_working_directorys(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for width, folder in enumerate((tmp_path, tmp_path / "a", tmp_path / "b")):
        write(folder / "blocks/size.py", f"WIDTH = {width}\n")
        write(folder / "net.py", "from blocks.size import WIDTH\n")
    references = [f"{tmp_path / name}/net.py:WIDTH" for name in "ab"]
    LOADER.begin(map(Code, references))
    assert list(map(LOADER.get, references)) == [1, 2]


def test_a_model_and_an_optimizer_see_the_same_classes(tmp_path):
    write(tmp_path / "nets.py", "class Tag: ...\n")
    write(tmp_path / "rules.py", "from nets import Tag\n")
    references = [f"{tmp_path}/{name}.py:Tag" for name in ("nets", "rules")]
    for order in (references, references[::-1]):
        LOADER.forget()
        LOADER.begin(map(Code, order))
        assert LOADER.get(order[0]) is LOADER.get(order[1])


def test_the_hash_covers_weights_that_safetensors_reads(tmp_path):
    way = '__import__("safetensors.torch").torch.load_file(HERE / "gain.safetensors")["gain"]'
    reference, sources = f"{write(tmp_path / 'net.py', NET % way)}:Net", set()
    for gain in (1.0, 2.0):
        save_file({"gain": torch.tensor(gain)}, tmp_path / "gain.safetensors")
        sources.add(source_after_trying(reference))
    assert len(sources) == 2


def test_the_hash_covers_an_exported_program(tmp_path):
    way = 'torch.export.load(HERE / "gain.pt2").state_dict["weight"].item()'
    reference, sources = f"{write(tmp_path / 'net.py', NET % way)}:Net", set()
    for gain in (1.0, 2.0):
        exported = torch.export.export(torch.nn.PReLU(init=gain), (torch.ones(2),))
        torch.export.save(exported, tmp_path / "gain.pt2")
        sources.add(source_after_trying(reference))
    assert len(sources) == 2


def test_a_native_reader_is_heard_from_its_first_import_on(tmp_path):
    write(tmp_path / "site-packages/h5py.py", "class File:\n    def __init__(self, name, mode='r'): ...\n")
    sys.path.insert(0, str(tmp_path / "site-packages"))
    read, written = (str(write(tmp_path / name, "")) for name in ("weights.h5", "log.h5"))
    text = f"import h5py\nh5py.File({read!r})\nh5py.File({written!r}, mode='a')\n"
    code = Code(f"{write(tmp_path / 'net.py', text)}:h5py")
    LOADER.begin([code])
    del sys.modules["h5py"]
    assert LOADER.opened(code) == [str(tmp_path / "net.py"), read]


def hashes_of(tmp_path, body):
    """Of a function in a file, and of the same as an object."""
    text = f"import os\ndef net(name='DEFAULT_WIDTH'):\n    {body}\n"
    exec(text, script := {"__name__": "__main__"})
    return hashed(Code(f"{write(tmp_path / 'net.py', text)}:net")).source, object_hash(script["net"])


@pytest.mark.parametrize(
    ("name", "counts"),
    [("WIDTH", True), ("DEFAULT_WIDTH", True), ("UNNAMED", False), ("RANK", False), ("HF_TOKEN", False)],
)
def test_the_hash_covers_the_variables_that_the_code_names(tmp_path, monkeypatch, name, counts):
    hashes = []
    for value in ("1", "2"):
        monkeypatch.setenv(name, value)
        hashes.append(hashes_of(tmp_path, "return os.getenv('WIDTH'), os.getenv('RANK'), 'HF_TOKEN'"))
    assert [one != other for one, other in zip(*hashes, strict=True)] == [counts, counts]


def test_code_that_sets_a_variable_keeps_its_hash(tmp_path):
    text = "import os\nwidth = os.environ.setdefault('NET_WIDTH', '64')\n"
    file = write(tmp_path / "net.py", text)
    codes = [hashed(Code(f"{file}:{name}")) for name in ("width", "os")]
    for _ in range(2):
        LOADER.begin(codes)
        assert os.environ["NET_WIDTH"] == "64"
        LOADER.forget()
        assert "NET_WIDTH" not in os.environ


def test_the_hash_covers_an_installed_package_that_the_code_imports(tmp_path):
    sys.path.append(str(tmp_path / "site-packages"))
    hashes = []
    for version in (1, 2):
        write(tmp_path / "site-packages/blocks/layers.py", f"version = {version}\n")
        hash_of_tree.cache_clear()
        hashes.append(hashes_of(tmp_path, "from blocks.layers import version"))
    assert len({*hashes[0], *hashes[1]}) == 4


@pytest.mark.parametrize("marked", [False, True])
def test_a_file_may_import_relatively_within_its_package(tmp_path, marked):
    reference = (
        f"{write(tmp_path / 'nets/small/net.py', 'from ..sizes import GAIN' + chr(10) + NET % 'GAIN')}:Net"
    )
    for folder in ("nets", "nets/small") if marked else ():
        write(tmp_path / folder / "__init__.py", "")
    sources = set()
    for gain in (1, 2):
        write(tmp_path / "nets/sizes.py", f"GAIN = {gain}\n")
        sources.add(source_after_trying(reference))
    assert len(sources) == 2


def test_what_a_file_does_to_torch_reaches_no_other_code(tmp_path):
    def outcomes():
        return train(Pack((run_of(f"{EXAMPLE}/my_code.py:SmallConvNet", "sgd"),), PLAIN), few_digits())

    before = outcomes()
    patches = [
        "torch.nn.Linear.reset_parameters = lambda self: torch.nn.init.zeros_(self.weight)",
        "torch.nn.functional.relu = torch.nn.functional.gelu",
        "torch.nn.modules.module.register_module_forward_hook(lambda module, x, y: y / 2)",
        "torch.set_default_dtype(torch.float64)",
    ]
    LOADER.begin([Code(f"{write(tmp_path / 'patch.py', '; '.join(['import torch', *patches]))}:torch")])
    assert torch.ones(1).dtype == torch.float64
    assert outcomes() == before


def test_a_library_installed_into_a_project_is_told_from_its_neighbours(tmp_path, monkeypatch):
    files = {
        "library/__init__.py": "",
        "library/added.py": "",
        "library-1.0.dist-info/RECORD": "library/__init__.py,,\n",
        "mine.py": "",
        "mine.egg-info/SOURCES.txt": "mine.py\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    installed = [name for name in (".", "library", *files) if is_installed(tmp_path / name)]
    assert installed == ["library", "library/__init__.py", "library-1.0.dist-info/RECORD"]

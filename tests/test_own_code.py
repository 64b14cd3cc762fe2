import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from command import rows, space_file, study
from study.space import load_space, to_yaml
from test_training import assert_close, few_digits, trained, vectors
from trimsgd.errors import InputError
from trimsgd.own.probe import probe
from trimsgd.own.references import load, source_hash
from trimsgd.settings import Pack, Recipe, Run, Traits
from trimsgd.training import Training

EXAMPLE = Path(__file__).parents[1] / "examples/own"
CONV_NET = f"{EXAMPLE}/my_code.py:SmallConvNet"
CODE = """\
import collections, torch
from torch import nn

def function(shape, classes): ...

class TooNarrow(nn.Sequential):
    def __init__(self, shape, classes):
        super().__init__(nn.Flatten(), nn.LazyLinear(classes - 1))

class Broken(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        1 / 0

class Forgetful(torch.optim.SGD):
    def __init__(self, params, **keywords):
        super().__init__(params, **keywords)
        self.past = collections.deque()
    def step(self):
        self.past.append(0)
        for _ in self.past:
            super().step()

class Lookahead(torch.optim.SGD):
    def __init__(self, params, lr):
        super().__init__(params, lr)
        self.slow = [p.detach().clone() for p in self.param_groups[0]["params"]]

class Rebinding(torch.optim.SGD):
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.data = p.data.add(p.grad, alpha=-self.param_groups[0]["lr"])

class ByClosure(torch.optim.SGD):
    def step(self, closure=None):
        self.zero_grad()
        assert closure() > 0
        super().step()

class Soft(nn.Sequential):
    def __init__(self, shape, classes):
        super().__init__(nn.Flatten(), nn.LazyLinear(classes), nn.Softmax(1))

class NoArguments(nn.Module):
    def __init__(self): ...

class Rough(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.conv, self.last = nn.Conv2d(1, 2, 3), nn.LazyLinear(classes)
    def forward(self, x):
        x -= 0.5
        return self.last(self.conv(x).view(len(x), -1))

class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx, dy: 2 * dy)

class OldStyle(Rough):
    def forward(self, x):
        return Doubled.apply(super().forward(x))

class Wrapper(torch.optim.Optimizer):
    def __init__(self, params, lr, **keywords):
        super().__init__(params, {"lr": lr, **keywords})
        self.inner = torch.optim.SGD(self.param_groups, lr, **keywords)
    def step(self):
        self.inner.step()

class Careless(torch.optim.Optimizer):
    def __init__(self, params, lr, noise=0, **ignored):
        super().__init__(params, {"lr": lr})
        self.lr = lr
    def step(self):
        for p in self.param_groups[0]["params"]:
            p.data -= self.lr * p.grad

class Adaptive(torch.optim.SGD):
    def step(self):
        self.param_groups[0]["lr"] *= 0.5

class TwoPoints(torch.optim.SGD):
    shift = 0
    def train(self):
        self.param_groups[0]["params"][-1].data -= self.shift
    def eval(self):
        self.shift = torch.eye(10)[0] * 100
        self.param_groups[0]["params"][-1].data += self.shift

from trimsgd.rules import Rule

class Mixing(Rule):
    def update(self, w, g, state, c):
        w -= c["lr"] * g / g.norm()

class Assigning(Rule):
    def update(self, w, g, state, c):
        state["m"] = g + state.get("m", 0)
        w -= c["lr"] * state["m"]

class Returning(Rule):
    def update(self, w, g, state, c):
        return w - c["lr"] * g

class Counting(Rule):
    count = 0
    def update(self, w, g, state, c):
        self.count += 1
        w -= c["lr"] * g / self.count
"""


def pack_of(model, rule, **run):
    return Pack(Recipe(model, rule, epochs=3, batch_size=24), (Run(0, **{"lr": 0.02} | run),))


def test_the_example_runs_outside_the_checkout_and_an_edit_makes_new_runs(tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "my study")
    subprocess.run([sys.executable, folder / "make_data.py"], check=True)
    arguments = ("launch", "my study/own.yaml", "--set", "seeds=1")
    study(*arguments, cwd=tmp_path)
    table = rows(tmp_path / "mlruns", "table.csv", "own")
    losses = {(cell["model"], cell["optimizer"]): float(cell["mean_test_loss"]) for cell in table}
    assert len(losses) == 8
    assert max(losses.values()) < 1.2
    assert losses["nn2", "signum"] == pytest.approx(losses["nn2", "packed-signum"], rel=0.05)

    code = folder / "my_code.py"
    code.write_text(code.read_text().replace("Dropout(0.1)", "Dropout(0.3)"))
    output = study(*arguments, "--set", "optimizers=sgd", cwd=tmp_path)
    assert "my_code.py:SmallConvNet: the code has changed" in output
    assert "Trained 3 runs" in output


@pytest.mark.parametrize("model", ["nn2", "lenet"])
def test_torch_sgd_follows_the_built_in_rule(model):
    run = {
        "noise": 0.2,
        "trim": 0.3,
        "lr_schedule": "sigmoid",
        "weight_decay": 0.01,
        "options": {"momentum": 0.9},
    }
    ours, theirs = (pack_of(model, rule, **run) for rule in ("sgd", "torch.optim:SGD"))
    resident = few_digits()
    assert_close(
        *(vectors(trained(pack, resident)) for pack in (theirs, ours)), vectors(Training(ours, resident))
    )


@pytest.mark.filterwarnings("error:Training without")
def test_compiled_gradients_serve_an_optimizer_and_its_closure(code):
    plain, resident = pack_of("nn2", "torch.optim:SGD", noise=0.2, trim=0.3), few_digits()
    by_closure = replace(plain, recipe=replace(plain.recipe, rule=f"{code}:ByClosure"))
    expected, start = trained(plain, resident), vectors(Training(plain, resident))
    for pack in (plain, by_closure):
        compiled = trained(replace(pack, compile=True), resident)
        assert_close(vectors(compiled), vectors(expected), start)
        assert compiled.history == pytest.approx(expected.history, rel=1e-3)


@pytest.mark.parametrize("rule", ["entropy-sgd", "torch.optim:AdamW"])
def test_batch_norm_and_dropout_train_evaluate_and_resume(rule):
    pack, resident = pack_of(CONV_NET, rule, lr=0.003), few_digits()
    first = Training(pack, resident)
    first.advance()
    straight = trained(pack, resident)
    assert trained(pack, resident, first.checkpoint()).outcomes() == straight.outcomes()

    network, x = straight.program.network, resident.held_x[None] / 255
    assert network.module[1].num_batches_tracked == 3 * 4  # the training steps, and no evaluation
    together, alone = (network.predict(straight.weights(), part)[..., 0] for part in (x, x[:, :1]))
    assert torch.allclose(together, alone, atol=1e-5)
    assert not torch.equal(*(network.forward(straight.weights(), x)[0] for _ in range(2)))


def test_a_module_gets_its_diagnostics():
    (outcome,) = trained(replace(pack_of(CONV_NET, "sgd", lr=0.003), diagnose=True), few_digits()).outcomes()
    assert outcome.scores["trace_h_sigma"] > outcome.scores["trace_h_sigma_isotropic"] > 0


@pytest.mark.parametrize("name", ["ByClosure", "Rebinding"])
def test_other_ways_to_write_sgd_train_alike(code, name):
    packs, resident = (
        [pack_of("nn2", rule) for rule in (f"{code}:{name}", "torch.optim:SGD")],
        few_digits(),
    )
    assert torch.equal(*(vectors(trained(pack, resident)) for pack in packs))


@pytest.fixture
def code(tmp_path):
    (tmp_path / "code.py").write_text(CODE)
    return tmp_path / "code.py"


@pytest.mark.parametrize(
    ("model", "rule", "options", "named"),
    [
        ("{}:TooNarrow", "sgd", {}, r"returns \[2, 9\], not logits \[2, 10\]"),
        ("{}:Broken", "sgd", {}, r"ZeroDivisionError.*code.py, line 13"),
        ("{}:Soft", "sgd", {}, "returns probabilities"),
        ("{}:NoArguments", "sgd", {}, r"built as Class\(shape, classes\)"),
        ("{}:OldStyle", "sgd", {}, "With `diagnostics: true`"),
        ("nn2", "{}:Mixing", {}, "runs of a pack affect each other"),
        ("nn2", "{}:Assigning", {}, r"assigns to state\['m'\]"),
        ("nn2", "{}:Returning", {}, "leaves the weights as they were"),
        ("nn2", "{}:Counting", {}, "does not repeat itself"),
        ("nn2", "{}:Wrapper", {"momentun": 0.9}, "takes no keyword `momentun`"),
        ("nn2", "{}:Careless", {"momentum": 0.9}, "takes no keyword `momentum`"),
        ("nn2", "torch.optim:AdamW", {"betas": 0.9}, r"Write it as \[\[0.9, 0.999\]\]"),
        ("{}:function", "sgd", {}, "no subclass of Module"),
        ("{}:Missing", "sgd", {}, "has no `Missing`.*TooNarrow, Broken"),
        ("nn2", "os:system", {}, "no subclass of Optimizer or Rule"),
        ("nn2", "torch.optim:AdamW", {"beta": 0.9}, "takes no keyword `beta`. Did you mean `betas`"),
        ("nn2", "torch.optim:SGD", {"momentum": -1}, "momentum=-1 failed with ValueError"),
        ("nn2", f"{EXAMPLE}/my_code.py:PackedSignum", {"gamma": 1}, "no option `gamma`"),
    ],
)
def test_mistakes_are_found_by_the_probe(code, model, rule, options, named):
    pack = pack_of(model.format(code), rule.format(code), options=options)
    with pytest.raises(InputError, match=named):
        probe(pack.recipe, pack.runs, few_digits(), diagnose=True)


@pytest.mark.parametrize(
    ("run", "named"),
    [({"lr_schedule": "sigmoid"}, "ignores `lr_schedule"), ({"noise": 0.1}, "Rename the keyword")],
)
def test_a_setting_that_would_not_reach_the_optimizer_is_refused(code, run, named):
    plain, pack = pack_of("nn2", f"{code}:Careless"), pack_of("nn2", f"{code}:Careless", **run)
    assert probe(plain.recipe, plain.runs, few_digits()).resumable
    assert probe(replace(pack.recipe, rule="torch.optim:SGD"), pack.runs, few_digits()).resumable
    with pytest.raises(InputError, match=named):
        probe(pack.recipe, pack.runs, few_digits())


def test_keywords_reach_an_inner_optimizer(code):
    packs = [
        pack_of("nn2", rule, options={"momentum": 0.5}) for rule in (f"{code}:Wrapper", "torch.optim:SGD")
    ]
    assert torch.equal(*(vectors(trained(pack, few_digits())) for pack in packs))


@pytest.mark.parametrize(("schedule", "left"), [("constant", 1), ("sigmoid", 0.01)])
def test_the_schedule_keeps_an_optimizers_own_changes_to_its_rate(code, schedule, left):
    training = trained(pack_of("nn2", f"{code}:Adaptive", lr_schedule=schedule), few_digits())
    (group,) = training._update.optimizer.param_groups
    assert group["lr"] == pytest.approx(0.02 * left * 0.5 ** (3 * 4), rel=1e-9, abs=0)


def test_an_optimizer_with_two_modes_is_scored_in_one_and_trained_in_the_other(code):
    packs = (pack_of("nn2", rule) for rule in (f"{code}:TwoPoints", "torch.optim:SGD"))
    (shifted,), (plain,) = (trained(pack, few_digits()).curves() for pack in packs)
    assert shifted["train_loss"] == pytest.approx(plain["train_loss"], rel=1e-4)
    assert min(shifted["held_loss"]) > 50


def test_a_module_may_change_and_view_its_input(code):
    digits = few_digits()
    held = (digits.held_x / 255).as_strided(
        digits.held_x.shape, (784, 1, 28, 1)
    )  # as from channels-last data
    resident = replace(digits, train_x=digits.train_x / 255, held_x=held)
    trained(pack_of(f"{code}:Rough", "sgd"), resident)
    assert torch.equal(resident.held_x, digits.held_x / 255)


def test_a_run_outlives_the_failure_of_its_diagnostics(code):
    with pytest.warns(UserWarning, match="without its curvature measures"):
        (outcome,) = trained(
            replace(pack_of(f"{code}:OldStyle", "sgd"), diagnose=True), few_digits()
        ).outcomes()
    assert "mean_loss" in outcome.scores


def test_the_probe_finds_what_packs_and_what_resumes(code):
    expected = {
        f"{EXAMPLE}/my_code.py:PackedSignum": Traits(packable=True, resumable=True),
        f"{EXAMPLE}/my_code.py:Signum": Traits(packable=False, resumable=True),
        f"{code}:Lookahead": Traits(packable=False, resumable=False),
        f"{code}:Forgetful": Traits(packable=False, resumable=False),
    }
    packs = {rule: pack_of("nn2", rule) for rule in expected}
    assert {rule: probe(pack.recipe, pack.runs, few_digits()) for rule, pack in packs.items()} == expected


def test_the_hash_covers_imported_neighbours_and_a_worker_refuses_other_code(tmp_path):
    (tmp_path / "main.py").write_text("def lazily():\n    import neighbour\n")
    (tmp_path / "neighbour.py").write_text("rate = 1\n")
    reference = f"{tmp_path}/main.py:Net"
    before = source_hash(reference)
    (tmp_path / "unrelated.py").write_text("rate = 1\n")
    assert source_hash(reference) == before
    (tmp_path / "neighbour.py").write_text("rate = 2\n")
    assert source_hash(reference) != before
    with pytest.raises(InputError, match="differs from the code"):
        Training(Pack(Recipe(reference, "sgd", model_source=before), (Run(0, 0.1),)), few_digits())


def test_code_that_no_hash_covers_is_refused_until_it_is_linked(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for folder in ("lib", "optim"):
        (tmp_path / folder).mkdir()
    (tmp_path / "lib/far_away.py").write_text("from torch.optim import SGD\n")
    (tmp_path / "optim/mine.py").write_text(
        f"import sys\nsys.path.append({str(tmp_path / 'lib')!r})\nfrom far_away import SGD\n"
    )
    reference = f"{tmp_path}/optim/mine.py:SGD"
    with pytest.raises(InputError, match=r"far_away\.py, where an edit would go unnoticed"):
        load(reference, None, torch.optim.Optimizer)
    (tmp_path / "optim/far_away.py").symlink_to(tmp_path / "lib/far_away.py")
    assert load(reference, None, torch.optim.Optimizer) is torch.optim.SGD


def test_the_hash_of_a_package_of_ones_own_covers_its_neighbours(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_package").mkdir()
    (tmp_path / "my_package/rules.py").write_text("import next_door\n")
    hashes = set()
    for rate in (1, 2):
        (tmp_path / "next_door.py").write_text(f"rate = {rate}\n")
        hashes.add(source_hash("my_package.rules:Mine"))
    assert len(hashes) == 2


def test_each_file_imports_its_own_neighbours_not_the_working_directorys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    source = "import torch\nfrom blocks.size import WIDTH\nclass Net(torch.nn.Module):\n    width = WIDTH\n"
    for width, folder in enumerate((tmp_path, tmp_path / "a", tmp_path / "b")):
        (folder / "blocks").mkdir(parents=True)
        (folder / "blocks/size.py").write_text(f"WIDTH = {width}\n")
        (folder / "net.py").write_text(source)
    references = [f"{tmp_path / name}/net.py:Net" for name in "ab"]
    assert [load(reference, None, torch.nn.Module).width for reference in references] == [1, 2]
    assert len(set(map(source_hash, references))) == 2


def test_a_rule_sees_a_modules_weights_as_matrices():
    shapes = [weight.shape for weight in Training(pack_of(CONV_NET, "sgd"), few_digits()).state.weights]
    assert shapes[0] == (1, 8, 9)
    assert shapes[-2:] == [(1, 10, 8 * 28 * 28), (1, 10, 1)]


def test_keywords_take_their_type_from_how_they_are_written(tmp_path):
    keywords = "betas: [[0.9, 0.99], [0.8, 0.99]], eps: [1e-8, 1], amsgrad: true, foreach: null, mode: fast"
    entry = f"{{rule: 'torch.optim:AdamW', lr: 0.1, {keywords}}}"
    text = f"datasets: digits\nmodels: nn2\noptimizers:\n  w: {entry}\n"
    space = load_space(str(space_file(tmp_path, text)))
    assert repr(list(space.optimizers["w"].settings.values())[-5:]) == repr(
        [("(0.9, 0.99)", "(0.8, 0.99)"), (1e-8, 1), (True,), ("None",), ("fast",)]
    )
    assert load_space(str(space_file(tmp_path, to_yaml(space)))) == space

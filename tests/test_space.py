"""Space files and `--set`, as people write them."""

import re
import subprocess
import sys
from decimal import Decimal
from math import prod

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from study.space import Space, changes, load_space, parse_setting, ready_studies, to_yaml
from study.space.domains import Range
from trimsgd.errors import InputError
from trimsgd.settings import COMMON, RULES, Number

CLEAN = """\
datasets: [digits]
models: [nn2]
epochs: 10
seeds: 1
optimizers:
  trim-sgd:
    rule: sgd
    lr: [0.005, 0.05]
    noise: 0.1
    trim: 0.2
"""
RATES = "[0.005, 0.05]"
TPE = "search: {sampler: tpe, trials: 5}\n"
seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("spaces") / "mine.yaml"

    def read(content, *overrides):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_space(str(path), overrides)

    return read


def edit(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new)


def assert_refused(call, *words):
    with pytest.raises(InputError) as error:
        call()
    message = str(error.value)
    assert [word for word in words if word not in message] == [], message
    assert message.isprintable() and len(message) < 700


def test_every_default_is_filled_in_with_its_type(read):
    space = read("datasets: digits\nmodels: nn2\nshared: {lr: 1, noise: -0}\noptimizers: " + ", ".join(RULES))
    assert (space.name, space.epochs, space.select_on) == ("mine", 100, "validation")
    for rule, optimizer in space.optimizers.items():
        assert list(optimizer.settings) == [
            *COMMON,
            *(name for name in RULES[rule].options if name != "nesterov"),
        ]
        assert optimizer.settings["lr_schedule"] == ("sigmoid" if "sgd" in rule else "constant",)
    entropy = space.optimizers["entropy-sgd"].settings
    assert repr([entropy["lr"], entropy["noise"], entropy["inner_steps"]]) == "[(1.0,), (0.0,), (5,)]"


@pytest.mark.parametrize(
    "content",
    [
        edit(RATES, "[5e-3, 5E-2]"),
        edit(RATES, "[.005,0.050,]"),
        edit(RATES, "['0.005', \"+5e−2\"]"),
        edit(RATES, "0.005, 0.05"),
        edit(RATES, "\n      - 0.005\n      - 0.05"),
        edit(RATES, "[0.005, 5e-3, 0.05]"),
        edit("noise: 0.1", "noise: 10%"),
        edit("trim: 0.2", "trim: [20 %, 20\u00a0%]"),
        edit("[digits]", "Digits"),
        edit("[digits]", "ｄｉｇｉｔｓ"),
        edit("[nn2]", "[NN-2, nn2]"),
        edit("rule: sgd", "Rule: SGD"),
        edit("    rule: sgd\n", ""),
        edit("epochs: 10", "epochs: 010"),
        edit("epochs: 10", "epochs: 1e1\nbatch-size: 128.0"),
        edit("    noise: 0.1\n", "") + "shared: {noise: 0.1, trim: 0.4, beta1: 0.5}",
        edit("    noise: 0.1\n", "    <<: {noise: 0.1, trim: 0.4}\n"),
        "---\n" + CLEAN + "shared:\nsearch: {race: No, trials: null}\n---\n",
        ("# réglages\n" + CLEAN).replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
    ],
)
def test_other_ways_to_write_the_same_space(read, content):
    assert read(content).model_dump_json() == read(CLEAN).model_dump_json()


def test_the_papers_names(read):
    labels = "[SGD, RMS, Adam, eSGD, aSGD, Accelerated-SGD, Trim-SGD]"
    space = read(
        f"datasets: [FashionMNIST, EMNIST]\nmodels: LeNet\nshared: {{lr: 1, trim: 0.1}}\noptimizers: {labels}"
    )
    assert (space.datasets, space.models) == (("fashion-mnist", "emnist-letters"), ("lenet",))
    assert [optimizer.rule for optimizer in space.optimizers.values()] == [
        "sgd",
        "rmsprop",
        "adam",
        "entropy-sgd",
        "acc-sgd",
        "acc-sgd",
        "sgd",
    ]


REFUSALS = [
    (edit("noise: 0.1", "noise: 10"), "line 9", "noise", "0.1 or 10%"),
    (edit("trim: 0.2", "trim: 1.0"), "trim", "at least 0 and below 1"),
    (edit("trim: 0.2", "trim: 100%"), "below 1"),
    (edit(RATES, "[0,005, 0,05]"), "lr", "decimal comma", "0.005"),
    (edit(RATES, "0,05"), "lr", "decimal comma"),
    (edit(RATES, "[2,5e-3]"), "decimal comma", "2.5e-3"),
    (edit(RATES, "\n      - 0,05"), "line 9", "decimal comma"),
    (edit(RATES, "{low: 0,001, high: 1}") + TPE, "decimal comma"),
    (edit("noise: 0.1", "noise: [0,1]"), "noise", "decimal comma"),
    (edit("noise: 0.1", "noise: [0, 2,5%]"), "decimal comma", "2.5%"),
    (edit("trim:", "trimm:"), "line 10", "trimm", "Did you mean `trim`"),
    (edit("lr:", "learning_rate:"), "Did you mean `lr`"),
    (edit("datasets", "dataset"), "line 1", "Did you mean `datasets`"),
    (edit("[digits]", "[emnist]"), "Did you mean `emnist-letters`"),
    (edit("rule: sgd", "rule: ASGD"), "rule", "ASGD"),
    (CLEAN + "    lr: [0.1]", "line 11", "lr", "duplicate", "line 8"),
    (CLEAN + "Epochs: 3", "line 11", "duplicate"),
    (CLEAN + "    beta1: 0.5", "beta1", "`sgd` has only"),
    (CLEAN + "    epochs: 64", "top-level"),
    (CLEAN + "noise: 0.1", "shared.noise"),
    (CLEAN + "  noise: 0.1", "indentation"),
    (CLEAN + "  adm: {lr: 1}", "needs `rule:`", "Did you mean `adam`"),
    (CLEAN + '  "a\\e[31m": {rule: sgd, lr: 1}', "control characters"),
    (CLEAN + "shared: {beta1: 7}", "shared.beta1", "below 1"),
    (edit("    rule: sgd\n", "").replace("    trim: 0.2\n", ""), "trim-sgd", "plain SGD"),
    (edit(RATES, "{low: 0.001, high: 0.1}"), "lr", "another sampler"),
    (edit(RATES, "{low: 0.1, high: 0.01}") + TPE, "must be below"),
    (edit(RATES, "{low: 0.1}") + TPE, "`high`"),
    (edit(RATES, "{low:0.1,high:1}") + TPE, "space after the colon"),
    (edit("noise: 0.1", "noise: {low: 0, high: 1, log: true}") + TPE, "above 0"),
    (edit("trim: 0.2", "trim: {low: 0, high: 1}") + TPE, "trim.high", "below 1"),
    (CLEAN + "search: {sampler: tpe}", "search.trials"),
    (CLEAN + "search: {trials: 3}", "search.trials", "grid"),
    (CLEAN + "search: {race: maybe}", "search.race"),
    *(
        (edit(RATES, bad), "line 8", "lr")
        for bad in ("0", "[]", "", ".nan", "inf", "1e999", "yes", "[[1]]", "5%")
    ),
    *(
        (edit("s: 10", f"s: {bad}"), "epochs")
        for bad in ("0", "2.5", "1:30", "1.000", "1,000", "0x10", "1e6")
    ),
    (edit("seeds: 1", "seeds: [0, 1]"), "seeds", "count"),
    (CLEAN + "batch_size: 1200", "batch_size", "1199"),
    *(
        (f"name: {bad}\n{CLEAN}", "line 1", "name")
        for bad in ("../x", "..", "a\\b", "NUL", "Noise-Toy", "é" * 51)
    ),
    (edit("models: [nn2]\n", ""), "models", "missing"),
    (edit("  trim-sgd:", "\ttrim-sgd:"), "line 6", "tabs"),
    (edit("  ", "\u00a0\u00a0"), "non-breaking"),
    (edit("epochs: ", "epochs:\u00a0"), "line 3", "non-breaking"),
    (f"```yaml\n{CLEAN}```", "line 1", "Markdown"),
    (edit("[nn2]", "[nn2"), "line 2", "not valid YAML"),
    (edit("[nn2]", "!!python/name:print"), "tag"),
    (CLEAN + "---\n" + CLEAN, "second YAML document"),
    ((CLEAN + "# réglages\n").encode("cp1252"), "line 11", "UTF-8"),
    ("# nothing\n", "empty"),
    ("- a\n", "not a mapping"),
    ("a: &a [*a]", "alias"),
    ("#" * 2**20 + "\n", "1 MB"),
    ("a: " + "[" * 500_000, "20 levels"),
    ("a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(30)), "20 levels"),
    ("a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)), "50,000"),
    (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 100}]", "50,000"),
    (edit("seeds: 1", "seeds: 333_334"), "1,000,002 runs", "1,000,000"),
    (CLEAN + "search: {sampler: qmc, trials: 1e9}", "1,000,000"),
]


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: case[-1])
def test_refusals_name_the_cause(read, case):
    assert_refused(lambda: read(case[0]), "mine.yaml", *case[1:])


def test_a_source_that_is_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "paper").mkdir()
    assert load_space("paper").name == "paper"
    assert_refused(lambda: load_space("qiuck"), "Did you mean `quick`")
    assert_refused(lambda: load_space("."), "folder")
    assert_refused(lambda: load_space("x" * 300), "Cannot read")


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("epochs=5", ["epochs: 10 -> 5"]),
        (" Batch-Size = 64", ["batch_size: 128 -> 64"]),
        ("search.race=true", ["search.race: false -> true"]),
        ("datasets=digits,MNIST, fashion-mnist", ["datasets: added mnist, fashion-mnist"]),
        ("optimizers.trim-sgd.lr=[0.05,0.005]", ["optimizers.trim-sgd.lr: reordered"]),
        (
            "optimizers.Trim-SGD.lr=0.05,1",
            ["optimizers.trim-sgd.lr: added 1.0", "optimizers.trim-sgd.lr: removed 0.005"],
        ),
        ("optimizers.trim-sgd.noise=null", ["optimizers.trim-sgd.noise: 0.1 -> 0.0"]),
        ("shared.weight_decay=0,5e-4", ["optimizers.trim-sgd.weight_decay: added 0.0005"]),
        ("shared.momentum=0,0.5,90%", ["optimizers.trim-sgd.momentum: added 0.0, 0.5"]),
        ("optimizers.adam.lr=1e-3", ["optimizers: added adam"]),
        ("optimizers.v1.2={rule: adam, lr: 1}", ["optimizers: added v1.2"]),
        ("seeds=1", []),
    ],
)
def test_set_and_what_it_changed(read, override, expected):
    assert changes(read(CLEAN), read(CLEAN, override)) == expected


@pytest.mark.parametrize(
    "case",
    [
        ("epochs", "KEY=VALUE"),
        ("epochs=", "KEY=VALUE"),
        ("epoch=5", "Did you mean `epochs`"),
        ("epochs=5,seeds=2", "its own `--set`"),
        ("epochs.low=5", "not a mapping"),
        ("search..race=true", "single dots"),
        ("lr=0.1", "shared.lr"),
        ("name=../x", "folder"),
        ("shared.noise=10%", "change nothing"),
        ("optimizers.trim-sgd.noise=10", "0.1 or 10%"),
        ("optimizers.trim-sgd.lr=0,05", "decimal comma"),
        ("optimizers.trim-sgd.lr=[0.1,", "not valid YAML"),
        ("optimizers.trim-sgd.trimm=0.1", "Did you mean `trim`"),
        ("optimizers.trim-sdg.lr=0.1", "Did you mean `trim-sgd`"),
        ("optimizers.adam=null", "no such key"),
    ],
    ids=lambda case: case[0],
)
def test_set_passes_the_same_checks(read, case):
    assert_refused(lambda: read(CLEAN, case[0]), f"--set {case[0]}", *case[1:])


def test_set_finds_labels_with_dots_and_leaves_aliases_alone(read):
    content = (
        "datasets: digits\nmodels: nn2\noptimizers:\n  P=0.1: &a {rule: sgd, lr: 1}\n  P=0: *a\n  no: *a\n"
    )
    space = read(content, "optimizers.P=0.1.lr=2", "optimizers.v1.2.rule=adam", "optimizers.v1.2.lr=3")
    rates = {label: optimizer.settings["lr"] for label, optimizer in space.optimizers.items()}
    assert rates == {"P=0.1": (2,), "P=0": (1,), "no": (1,), "v1.2": (3,)}


def test_set_picks_and_drops_optimizers():
    paper = load_space("paper")
    picked = load_space("paper", ["optimizers=Adam,sgd,rmsprop", "optimizers.rmsprop=null"])
    assert list(picked.optimizers.items()) == [(label, paper.optimizers[label]) for label in ("adam", "sgd")]


def test_a_range_can_be_edited_at_one_end():
    edited = load_space("joint", ["shared.noise.high=30%", "optimizers=noise-only"])
    assert edited.optimizers["noise-only"].settings["noise"] == Range(low=0, high=0.3)
    assert "optimizers.noise-only.noise: 0 to 0.2 -> 0 to 0.3" in changes(load_space("joint"), edited)


def test_one_setting_outside_a_space():
    specs = {"widths": Number(32, low=1, integer=True)}
    assert parse_setting("Widths=32,128", specs) == ("widths", (32, 128))
    assert_refused(lambda: parse_setting("width=32", specs), "Did you mean `widths`")


@seeded
@given(st.decimals(0, 100, places=3))
def test_a_percentage_is_the_same_float_as_its_fraction(percent):
    assert parse_setting(f"noise={percent}%", COMMON)[1] == (float(percent / Decimal(100)),)


def assert_round_trips(read, space):
    for copy in (read(to_yaml(space)), Space.model_validate_json(space.model_dump_json())):
        assert repr(copy) == repr(space)


@seeded
@given(
    st.text(st.characters(exclude_categories=("Cc", "Cs", "Zl", "Zp")), max_size=100)
    .map(str.strip)
    .filter(bool)
    | st.sampled_from(["<b>a&b_c</b>", "<<", "null", "no", "1e3", "a, b", "*a", "#"]),
    st.lists(st.floats(0, exclude_min=True, allow_infinity=False), min_size=1, max_size=4),
)
def test_any_label_and_rate_round_trips(read, label, rates):
    quoted = "".join(f"\\U{ord(char):08x}" for char in label)
    entry = f"{{rule: entropy-sgd, lr: {rates}, inner_steps: {{low: 2, high: 9}}}}"
    space = read(f'{TPE}datasets: digits\nmodels: nn2\noptimizers:\n  "{quoted}": {entry}\n')
    assert space.optimizers[label].settings["lr"] == tuple(dict.fromkeys(rates))
    assert space.optimizers[label].settings["inner_steps"] == Range(low=2, high=9, integer=True)
    assert_round_trips(read, space)


@settings(seeded, max_examples=200)
@given(
    st.lists(
        st.tuples(st.integers(0, 200), st.sampled_from([*"[]{}:,-&*!?'%#.\n\t", "", "null"])), max_size=3
    )
)
def test_a_slip_of_the_finger_is_read_or_refused(read, slips):
    tokens = re.findall(r"[\w.-]+|\W", CLEAN + TPE)
    for place, typed in slips:
        tokens[place % len(tokens)] = typed
    try:
        space = read("".join(tokens))
    except InputError as error:
        assert "mine.yaml" in str(error)
    else:
        assert_round_trips(read, space)


@pytest.mark.parametrize("name", ready_studies())
def test_ready_studies_round_trip(read, name):
    assert_round_trips(read, load_space(name))


def test_the_papers_study_has_its_size():
    space = load_space("paper")
    points = [prod(map(len, optimizer.settings.values())) for optimizer in space.optimizers.values()]
    pairs = len(space.datasets) * len(space.models)
    assert (pairs * len(points), pairs * sum(points) * space.seeds, space.select_on) == (54, 12_960, "test")


def test_reading_a_space_imports_nothing_heavy():
    code = "import sys, study.space; study.space.load_space('paper'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"torch", "numpy", "pandas", "optuna", "mlflow"}.isdisjoint(modules)


def test_keywords_take_their_type_from_how_they_are_written(tmp_path):
    keywords = "betas: [[0.9, 0.99], [0.8, 0.99]], eps: [1e-8, 1], amsgrad: true, foreach: null, mode: fast"
    entry = f"{{rule: 'torch.optim:AdamW', lr: 0.1, {keywords}}}"
    path = tmp_path / "keywords.yaml"
    path.write_text(f"datasets: digits\nmodels: nn2\noptimizers:\n  w: {entry}\n")
    space = load_space(str(path))
    assert repr(list(space.optimizers["w"].settings.values())[-5:]) == repr(
        [("(0.9, 0.99)", "(0.8, 0.99)"), (1e-8, 1), (True,), ("None",), ("fast",)]
    )
    path.write_text(to_yaml(space))
    assert load_space(str(path)) == space


def test_models_and_data_sets_take_settings_and_overrides(tmp_path):
    path = tmp_path / "labelled.yaml"
    models = "{nn2: , wide: {model: 'nets.py:Wide', width: [64, 256], momentum: 0.1}}"
    path.write_text(
        f"datasets: [digits]\nmodels: {models}\noptimizers: {{sgd: {{lr: 0.1, clip: 1}}, adam: }}"
    )
    space = load_space(str(path), ["models.nn2.width=32", "datasets.digits.corrupt=20%"])
    cell = space.cells()[2]
    assert (space.varied(cell), space.domains(cell)["model_momentum"]) == (["width"], (0.1,))
    assert (space.optimizers["adam"].settings["clip"], space.dataset("digits").corrupt) == ((0.0,), 0.2)
    assert changes(load_space(str(path)), space) == [
        "models.nn2.width: not set -> 32",
        "datasets.digits.corrupt: not set -> 0.2",
    ]
    assert load_space(str(path), ["models=wide"]).model_entries == {"wide": space.model("wide")}
    path.write_text(to_yaml(space))
    assert load_space(str(path)) == space

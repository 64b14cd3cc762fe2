"""What a launch settles about a user's model: its route, once, and the study's precision."""

import pytest
import torch

import users_code
from study import launch
from study.launcher import planning
from study.run import packing
from study.store.plan import read_plan
from trimsgd.errors import InputError

CODE = users_code.__file__
SPACE = {
    "name": "own",
    "datasets": ["digits"],
    "models": {"net": {"model": f"{CODE}:Normed"}},
    "epochs": 2,
    "seeds": 1,
    "optimizers": {"adamw": {"rule": "torch.optim:AdamW", "lr": [0.001, 0.003]}},
}


@pytest.mark.long
def test_a_long_study_times_its_routes_once_and_ends_as_in_the_plain_loop(tmp_path, monkeypatch, capsys):
    def launched(folder, **changes):
        results = launch(SPACE | changes, root=tmp_path / folder, tracking=False)
        (traits,) = read_plan(tmp_path / folder, "own").cell_traits.values()
        return results.runs["objective"].tolist(), traits, " ".join(capsys.readouterr().out.split())

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CXX", str(tmp_path / "none"))  # compiling would take long
    plain, traits, said = launched("short")
    assert (traits.route, traits.timed) == ("plain", False)
    assert "no fused code for `layer_norm`; a longer study would try to trace" in said

    monkeypatch.setattr(packing, "_TRACE_FROM", 1)
    timed, traits, said = launched("long")
    assert traits.timed
    assert traits.traced or traits.obstacle == "timing found that fastest"
    assert "Timing the ways" in said
    assert timed == pytest.approx(plain, rel=1e-3)

    from_cache = launched("again")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
    from_plan = launched("long", seeds=2)
    assert from_cache[:2] == (timed, traits)
    assert from_plan[1] == traits
    assert "Timing" not in from_cache[2] + from_plan[2]


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx512_bf16"), reason="no fast bfloat16")
@pytest.mark.parametrize(
    ("model", "large_from", "precision"),
    [("Normed", 100, "float32"), ("Normed", 0, "bfloat16"), ("FarFromZero", 0, "float32")],
)
def test_auto_rounds_a_users_model_if_that_pays_and_is_safe(
    tmp_path, monkeypatch, model, large_from, precision
):
    monkeypatch.setattr(planning, "_ROUND_FROM", large_from)
    launch(SPACE | {"models": [f"{CODE}:{model}"]}, root=tmp_path, tracking=False, device="cpu", quiet=True)
    assert read_plan(tmp_path, "own").precision == precision


@pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx512_bf16"), reason="no fast bfloat16")
def test_a_cell_that_needs_float32_cannot_slip_into_a_rounded_study(tmp_path):
    def launched(models, **changes):
        space = SPACE | {"models": models, "optimizers": {"sgd": {"lr": 0.01}}} | changes
        launch(space, root=tmp_path, tracking=False, device="cpu", quiet=True)
        return read_plan(tmp_path, "own").precision

    assert launched(["nn2"]) == "bfloat16"
    both = ["nn2", f"{CODE}:FarFromZero"]
    with pytest.raises(InputError, match=r"began in bfloat16, but .*FarFromZero/sgd needs float32"):
        launched(both)
    assert launched(both, precision="float32") == "float32"

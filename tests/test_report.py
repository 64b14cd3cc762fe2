import csv
import html
import io
import math
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from study.report import print_table, write_report
from study.report.page import COLOURS
from study.report.paper_figures import noise_and_trimming
from study.report.tuning_figures import sensitivity
from study.report.winner_figures import curves
from study.report.words import number
from study.results import Results, load
from study.space.domains import Range
from study.space.search import Search
from study.store.plan import DataFacts
from synthetic import bowl, build, optimizer, outcome, space
from trimsgd.spec import Metric
from trimsgd.tasks.metrics import LOSSES, WRONG_LABELS

LABELS = ["<b>a&b_c</b>", "=1+1", r"[red]x|*y*_ $\z$ 5% #{~^}", "</script><img src=x>", "%{x} &amp; :smile:"]
FILES = {"table.csv", "runs.csv", "table.md", "table.tex", "report.html"}
GRID = {"lr": (0.005, 0.05, 0.5), "noise": (0.0, 0.05), "trim": (0.0, 0.2)}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    labelled = space(dict.fromkeys(LABELS, optimizer(**GRID)), select_on="test", diagnostics=True)
    state = build(folder, labelled, lambda cell, *run: bowl(cell, *run) * (1 + (cell.optimizer == LABELS[1])))
    return folder, write_report(state, folder)


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def printed(results, width=80):
    console = Console(file=io.StringIO(), width=width)
    print_table(results, console)
    return console.file.getvalue()


def test_the_table_follows_from_the_runs_file(report):
    table, runs = rows(report[0] / "table.csv"), rows(report[0] / "runs.csv")
    assert len(runs) == len(LABELS) * 12 * 5
    assert {run["status"] for run in runs} == {"finished", "diverged"}
    for row in table:
        same = ("dataset", "model", "optimizer", "lr", "noise", "trim", "trim_schedule")
        own = [run for run in runs if all(run[name] == row[name] for name in same)]
        assert (row["trials"], row["seeds"], len(own)) == ("12", "5", 5)
        assert float(row["mean_test_loss"]) == pytest.approx(sum(float(r["objective"]) for r in own) / 5)
        assert float(row["min_test_loss"]) == min(float(run["min_test_loss"]) for run in own)
        assert float(row["top_eigenvalue"]) == pytest.approx(100 * float(row["mean_test_loss"]))


def test_every_table_says_that_test_data_selected_it(report):
    folder, results = report
    for name in ("table.csv", "runs.csv"):
        assert {row["selected_on"] for row in rows(folder / name)} == {"test"}
    for name in ("table.md", "table.tex"):
        assert (folder / name).read_text("utf-8").count("selected on test data") == 6
    assert "selected on test data" in printed(results)


def test_a_label_is_no_formula_in_a_spreadsheet(report):
    labels = [row["optimizer"] for row in rows(report[0] / "table.csv")]
    assert labels == [LABELS[0], "'=1+1", *LABELS[2:]]


def test_markdown_and_latex_show_the_same_numbers_and_marks(report):
    folder, results = report
    markdown, latex = ((folder / name).read_text("utf-8") for name in ("table.md", "table.tex"))
    assert {"best", "tied", "worse"} == set(results.table.mean_test_loss_verdict)
    for row in results.table.itertuples():
        text = number(row.mean_test_loss, row.mean_test_loss_ci)
        marks = {
            "best": ("**{}**", r"\textbf{{{}}}"),
            "tied": ("{} †", r"{}$^\dagger$"),
            "worse": ("{}", "{}"),
        }
        in_markdown, in_latex = marks[row.mean_test_loss_verdict]
        assert f"| {in_markdown.format(text)} |" in markdown
        assert "& " + in_latex.format(text.replace("±", r"$\pm$")) + " " in latex


def test_labels_stay_text_in_markdown(report):
    page = MarkdownIt().enable("table").render((report[0] / "table.md").read_text("utf-8"))
    header = re.findall(r"<th\b[^>]*>(.*?)</th>", page)[2 : 2 + len(LABELS)]
    assert header == [html.escape(label, quote=False) for label in LABELS]


def test_labels_stay_text_in_latex(report):
    latex = (report[0] / "table.tex").read_text("utf-8")
    assert r"\textless{}b\textgreater{}a\&b\_c\textless{}/b\textgreater{}" in latex
    assert r"{[}red{]}x\textbar{}{*}y{*}\_ \$\textbackslash{}z\$ 5\% \#\{\textasciitilde{}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(report):
    document = (
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", document]
    done = subprocess.run(command, cwd=report[0], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout


def test_the_terminal_shows_labels_as_text(report):
    text = printed(report[1], width=160)
    assert all(label in text for label in LABELS)


def test_eighty_columns_cut_nothing_off(tmp_path):
    optimizers = {"Z" * 70: optimizer(**GRID, weight_decay=(1.234e-5, 1.234e-4)), "b": optimizer()}
    results = write_report(build(tmp_path, space(optimizers)), tmp_path)
    table = printed(results).split("\n\n")[0]
    assert max(map(len, table.splitlines())) <= 80
    assert table.count("Z") == 70 and "…" not in table and "weight_decay=" in table
    for row in results.table.itertuples():
        assert (
            number(row.mean_test_loss, row.mean_test_loss_ci) in table and number(row.min_test_loss) in table
        )


RANGES = {
    "lr": Range(low=1e-3, high=1, log=True),
    "noise": Range(low=0, high=0.2),
    "trim": Range(low=0, high=0.4),
}
TWO = {"a": optimizer(**GRID), "b": optimizer("adam", lr=(0.001, 0.01))}


@pytest.mark.parametrize(
    ("made", "options", "phrase"),
    [
        (space(TWO), {"missing": lambda cell, run: True}, "work is left in 2 of 2 cells"),
        (
            space(TWO),
            {"missing": lambda cell, run: run.seed == 4 and cell.optimizer == "a"},
            "What is missing",
        ),
        (space(TWO), {"missing": lambda cell, run: run.stage == "final"}, "winner&#39;s runs"),
        (space(TWO, diagnostics=True), {"loss": lambda *_: math.inf}, "no result for a and b"),
        (space(TWO), {"loss": lambda *_: 0.0}, "level with b"),
        (space(TWO), {"loss": lambda *run: 1e30 if run[1]["lr"] > 0.005 else bowl(*run)}, "Sensitivity"),
        (space({"a": optimizer()}, seeds=1, epochs=1), {}, "with no rival"),
        (space({"a": optimizer(**RANGES)}, search=Search(sampler="tpe", trials=9, race=True)), {}, "so far"),
        (space({"a": optimizer(**RANGES)}, search=Search(sampler="qmc", trials=1)), {}, "diverged runs"),
        (space(TWO, objective="accuracy"), {}, "best validation accuracy, %"),
        (space(TWO, search=Search(refine=True)), {"missing": lambda cell, run: run.seed == 1}, "search"),
        (space(TWO), {"loss": lambda *run: bowl(*run) - 1}, "Passed:"),
    ],
)
def test_odd_studies_get_every_file(tmp_path, made, options, phrase):
    results = write_report(build(tmp_path, made, **options), tmp_path / "out")
    assert {path.name for path in (tmp_path / "out").iterdir()} == FILES
    page = (tmp_path / "out" / "report.html").read_text("utf-8").split("</main>")[0]
    assert phrase in page
    assert not re.search(r"\b(nan|inf)\b", page + printed(results), re.IGNORECASE)


def test_the_report_needs_no_heavy_library():
    code = "import sys, study.report; print(*{'torch', 'mlflow', 'optuna'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_load_gives_the_tables_of_a_real_launch(tmp_path):
    (tmp_path / "tiny.yaml").write_text(
        "{datasets: [digits], models: [nn2], epochs: 1, seeds: 3, precision: float32, search: {race: true},\n"
        " optimizers: {'<b>a&b_c</b>': {rule: sgd, lr: [0.01, 0.1], noise: 0.1}, adam: {lr: 0.001}}}"
    )
    command = [sys.executable, "-m", "study", "launch", "tiny.yaml", "--workers", "1", "--device", "cpu"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "<b>a&b_c</b>" in done.stdout
    results, folder = load("tiny", tmp_path / "mlruns"), tmp_path / "mlruns" / "reports" / "tiny"
    assert list(results.table.status) == ["finished", "finished"]
    for name in ("table", "runs"):
        pd.testing.assert_frame_equal(getattr(results, name), pd.read_csv(folder / f"{name}.csv"))


def test_the_papers_tables_give_accuracy_too(report):
    folder, results = report
    accuracy = f"{100 * results.table.test_accuracy[0]:.2f}"
    assert all(accuracy in (folder / name).read_text("utf-8") for name in ("table.md", "table.tex"))


def test_a_notebook_shows_the_answer_and_the_table_with_labels_as_text(report):
    shown = report[1]._repr_html_()
    assert "<table>" in shown and "mnist / nn2:" in shown and "&lt;/script&gt;&lt;img src=x&gt;" in shown
    assert "<img" not in shown and "<script" not in shown


def test_a_users_task_brings_its_own_columns_words_and_cautions(tmp_path):
    overlap = Metric(
        "iou", "test_iou", "test overlap", "max", word="iou", meaning="Shared over covered area."
    )
    metrics = (*LOSSES, overlap, *WRONG_LABELS)
    facts = DataFacts(
        metrics=metrics, untrained_loss=1, cautions=("3 test examples are in the training set",)
    )

    def loss(*run):
        made = outcome(bowl(*run), 4)
        own = (
            {"iou": 1 - made.scores["mean_loss"], "wrong_trimmed": 0.625, "memorised": 0.125}
            if made.scores
            else {}
        )
        return replace(made, scores=made.scores | own, example_losses={})

    results = write_report(build(tmp_path, space(TWO, objective="iou"), loss, facts=facts), tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8").split("</main>")[0]
    for text in (page, (tmp_path / "table.md").read_text("utf-8"), " ".join(printed(results).split())):
        assert all(part in text for part in ("test overlap", "62.50", "12.50", "3 test examples"))
        assert "accuracy" not in text.lower()
    assert "Shared over covered area." in page and "test_iou_verdict" in results.table


def test_the_papers_figures_compare_only_trials_with_like_rates(tmp_path):
    ranges = RANGES | {"lr": Range(low=1e-5, high=0.4, log=True)}
    made = space({"a": optimizer(**ranges)}, search=Search(sampler="random", trials=60))
    figures = noise_and_trimming(Results(build(tmp_path, made)))
    panels = [panel for figure in figures[1:] for panel in figure.panels.values()]
    assert len(panels) >= 2
    for panel in panels:
        rates = [float(rate) for rate in re.findall(r"lr=([\d.e-]+)", str(panel["data"]))]
        assert max(rates) / min(rates) <= 1.5**2
        assert not {series["line"]["color"] for series in panel["data"]} & set(COLOURS)


def test_a_blown_up_epoch_sets_no_axis_and_divergence_has_its_own_mark(tmp_path):
    def loss(cell, settings, *run):
        made = outcome({0.005: 0.1, 0.05: 5, 0.5: 1e30}[settings["lr"]], 4)
        return replace(made, curves=made.curves | {"held_loss": [1e35, 3, 1, 0.1]})

    results = Results(build(tmp_path, space({"a": optimizer(lr=GRID["lr"])}), loss))
    (by_epoch,), (by_rate,) = (draw(results)[0].panels.values() for draw in (curves, sensitivity))
    assert 10 ** by_epoch["layout"]["yaxis"]["range"][1] == pytest.approx(10 * math.log(10))
    marks = {series["hovertext"][0]: series["x"] for series in by_rate["data"][2:]}
    assert marks == {"1 trial off the scale": [0.05], "1 trial diverged": [0.5]}

import csv
import html
import io
import math
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from browser import browser  # noqa: F401
from study.report import print_table, write_report
from study.report.words import number
from study.results import load
from study.space.domains import Range
from study.space.search import Search
from synthetic import bowl, build, optimizer, space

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
        assert (folder / name).read_text("utf-8").count("selected on test data") == 3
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


def test_the_page_draws_offline_with_labels_as_text(report, browser):  # noqa: F811
    page = browser.new_context(offline=True).new_page()
    problems, requests = [], []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: requests.append(request.url))
    address = (report[0] / "report.html").as_uri()
    page.goto(address)
    page.wait_for_selector("body.drawn", timeout=120_000)
    assert (problems, requests) == ([], [address])
    assert page.locator("main b, main img").count() == 0
    assert page.locator("th").all_text_contents()[2 : 2 + len(LABELS)] == LABELS

    def figure(caption):
        return page.locator("figure", has=page.locator("figcaption", has_text=caption))

    assert figure("Fig. 6").locator(".legendtext").all_text_contents() == LABELS
    assert sorted(figure("Parameter importance").locator(".ytick").all_text_contents()) == sorted(LABELS)
    for caption in (
        "Every seed",
        "Fig. 1",
        "Fig. 2",
        "Figs. 3 and 4",
        "Fig. 5",
        "tuning budget",
        "Sensitivity",
    ):
        assert figure(caption).locator(".scatterlayer path").count() > 0, caption
    assert figure("curvature").locator(".point").count() == 4 * len(LABELS) * 5
    assert page.locator("pre").first.text_content() == "python -m study launch made-up.yaml"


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

"""report.html in a browser: on screen, in a frame, in print and as saved figures."""

import re
import unicodedata

import pytest
from pypdf import PdfReader

from browser import browser  # noqa: F401
from study.report import write_report
from synthetic import bowl, build, optimizer, space

EPOCHS = 13
LABELS = [
    "Adam <b>& β₂=0.99 (tuned second moment)",
    "</script><img src=x> with heavy-ball momentum",
    "%{x} &amp; :smile: as in the original paper",
    *(f"Label-Noised Trim-SGD, schedule number {number}" for number in range(5)),
    "AVeryLongNameWithoutAnyPlaceToBreakItAtAll_WWWWWWWWWWWW",
]
GRID = {"lr": (0.005, 0.5), "noise": (0.0, 0.05), "trim": (0.0, 0.2)}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    optimizers = dict.fromkeys(LABELS, optimizer(**GRID))
    made = space(optimizers, models=("nn2", "nn3"), epochs=EPOCHS, seeds=3, diagnostics=True)
    state = build(folder, made, lambda cell, *run: bowl(cell, *run) * 1.5 ** LABELS.index(cell.optimizer))
    return folder / "report.html", write_report(state, folder)


@pytest.fixture(scope="module")
def page(report, browser):  # noqa: F811
    page = browser.new_context(offline=True).new_page()
    problems, requests = [], []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report[0].as_uri())
    page.wait_for_selector("body.drawn", timeout=120_000)
    assert (problems, requests) == ([], [report[0].as_uri()])
    return page


def squeezed(text):
    """Without spaces and ligatures, which a PDF has its own of."""
    return "".join(unicodedata.normalize("NFKC", text).split())


def charts(page, caption):
    return page.locator("figure", has=page.locator("figcaption", has_text=caption)).locator(".chart")


def test_every_figure_is_drawn_with_labels_as_text(page):
    assert page.locator("main b, main img").count() == 0
    assert page.locator("table").first.locator("td:first-child").all_inner_texts() == LABELS
    assert charts(page, "Fig. 6").first.locator(".legendtext").all_text_contents() == LABELS
    assert sorted(charts(page, "importance").first.locator(".ytick").all_text_contents()) == sorted(LABELS)
    captions = (
        "Every seed",
        "Fig. 1",
        "Fig. 2",
        "Figs. 3",
        "Fig. 5",
        "tuning budget",
        "Sensitivity",
        "computed",
    )
    for caption in captions:
        assert charts(page, caption).locator(".scatterlayer path").count() > 0, caption
    assert charts(page, "curvature").locator(".point").count() == 2 * 4 * len(LABELS) * 3
    assert page.locator("pre").first.text_content() == "python -m study launch made-up.yaml"


def test_long_legends_are_whole_and_leave_the_plot_its_room(page):
    chart = charts(page, "Fig. 6").first
    box, plot = chart.bounding_box(), chart.locator(".nsewdrag").bounding_box()
    assert plot["height"] > 200 and plot["width"] > 0.7 * box["width"]
    for entry in chart.locator(".legendtext").all():
        text = entry.bounding_box()
        assert box["y"] <= text["y"] and text["y"] + text["height"] <= plot["y"]
        assert text["x"] + text["width"] <= box["x"] + box["width"]


def test_axes_keep_their_numbers_after_a_zoom(page):
    chart = charts(page, "Fig. 6").last
    ticks = chart.locator(".xtick, .ytick")
    before = ticks.all_text_contents()
    narrow = {"xaxis.range": [2.2, 2.8], "yaxis.range": [-0.55, -0.45]}
    chart.evaluate("(box, ranges) => Plotly.relayout(box, ranges)", narrow)
    chart.locator(".xtick").nth(2).wait_for(timeout=5000)
    chart.locator(".ytick").nth(2).wait_for(timeout=5000)
    chart.locator("[data-title='Reset axes']").dispatch_event("click")
    chart.locator(".xtick", has_text=re.compile(f"^{EPOCHS}$")).wait_for(timeout=5000)
    assert sorted(ticks.all_text_contents()) == sorted(before)


def test_a_saved_figure_has_its_own_name_and_no_hidden_trace(page):
    chart = charts(page, "computed").first
    chart.evaluate("box => Plotly.restyle(box, {visible: 'legendonly'}, [3])")
    with page.expect_download() as download:
        chart.locator("[data-title='Save as SVG']").dispatch_event("click")
    assert download.value.suggested_filename == "study-made-up-by-gradients-mnist-nn2.svg"
    saved = download.value.path().read_text("utf-8")
    assert "mnist / nn2" in saved and "number 1" in saved and "number 0" not in saved


def printed(path):
    """Each piece of text that starts within a PDF's margins, with its size in points."""
    pieces = []
    for sheet in PdfReader(path).pages:

        def note(text, matrix, text_matrix, font, size, right=sheet.mediabox.width - 34):
            if text.strip() and text_matrix[4] * matrix[0] + matrix[4] < right:
                pieces.append((text.strip(), size * matrix[0] * text_matrix[0]))

        sheet.extract_text(visitor_text=note)
    return pieces


def test_a_pdf_holds_the_last_epoch_and_the_last_column(page, tmp_path):
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    pieces = printed(tmp_path / "report.pdf")
    # Chromium shrinks every page if anything is too wide for one.
    assert min(size for piece, size in pieces if piece == str(EPOCHS)) > 8.5
    text = squeezed("".join(piece for piece, _ in pieces))
    ticks = "".join(map(str, range(1, EPOCHS + 1, 2)))
    with_epochs = page.locator(".chart", has=page.locator(".xtitle", has_text="epoch")).count()
    assert text.count(ticks) >= with_epochs >= 2
    for table in page.locator("table").all():
        for cell in table.locator("tr > :last-child").all_text_contents():
            assert squeezed(cell) in text


def test_the_contents_work_in_a_sandboxed_frame(report, browser):  # noqa: F811
    """As MLflow shows an HTML artifact."""
    host = browser.new_page()
    host.set_content('<iframe sandbox="allow-scripts" width="900" height="600"></iframe>')
    html = report[0].read_text("utf-8").replace('class="chart"', "hidden")
    show = "(frame, html) => { frame.src = URL.createObjectURL(new Blob([html], {type: 'text/html'})) }"
    host.locator("iframe").evaluate(show, html)
    frame = host.frame_locator("iframe")
    frame.locator("body.drawn").wait_for()
    frame.locator("nav a", has_text="Checks").click()
    heading = frame.locator("h2", has_text="Checks")
    assert abs(heading.evaluate("heading => heading.getBoundingClientRect().top")) < 60

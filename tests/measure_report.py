"""Time `report`, `status` and the page at the paper's size: `python tests/measure_report.py NEW_FOLDER`."""

import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from study.search.cell import replay
from study.space import load_space
from study.store.ledger import Ledger, Record
from study.store.plan import Plan, report_folder, write_plan
from synthetic import bowl, outcome


def fill(root):
    """Record the study `paper` with made-up runs, a pack per cell."""
    space, ledger = load_space("paper"), Ledger(root)
    plan = Plan(space=space, precision="float32", checksums={name: {"test": name} for name in space.datasets})
    plan.examples = {name: {"test": 60_000} for name in space.datasets}
    write_plan(root, plan)
    for search in replay(plan, ledger, space.cells()):
        losses = {
            need.run.key: bowl(search.cell, need.trial.settings, need.run.stage, need.run.seed)
            for need in search.missing()
        }
        ledger.add([Record(key, {}, outcome(loss, space.epochs), {}, 0, 1) for key, loss in losses.items()])


def time_command(name, root):
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "study", name, "--root", root], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{name}: {time.perf_counter() - start:.1f} s, {cpu:.1f} s of CPU time")


def time_page(path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        start = time.perf_counter()
        page.goto(path.as_uri())
        print(f"{path.stat().st_size / 1e6:.1f} MB, readable after {time.perf_counter() - start:.1f} s")
        page.wait_for_selector("body.drawn", timeout=120_000)
        print(f"all {page.locator('.chart').count()} charts after {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    root.mkdir()
    fill(root)
    time_command("status", root)
    time_command("report", root)
    time_page(report_folder(root, "paper") / "report.html")

"""Headless Chromium for tests: `from browser import browser  # noqa: F401`."""

import os
import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """A Playwright browser on the Chromium on PATH. Without one the test is skipped, or fails in CI."""
    from playwright.sync_api import sync_playwright

    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    software_webgl = ["--disable-gpu", "--enable-unsafe-swiftshader"]  # parallel coordinates need it
    flags = [*software_webgl, "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=flags)
        yield chromium
        chromium.close()

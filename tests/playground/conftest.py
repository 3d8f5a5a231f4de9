import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from playground.driver import ROOT, Playground
from server.harness import LOWERDECK, serving

PATIENCE_MS = 30_000


@pytest.fixture(scope="session")
def data_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("playground")


@pytest.fixture(scope="session")
def site(data_dir):
    """A server whose playground is bundled from the sources as they are now."""
    subprocess.run([sys.executable, ROOT / "hatch_build.py"], check=True)
    with serving([*LOWERDECK, "serve"], data_dir=data_dir) as server:
        yield server


@pytest.fixture(scope="module")
def playground():
    """It lasts for one module only: Playwright keeps an event loop running, which other tests would trip over."""
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        yield Playground(browser.new_page(permissions=["clipboard-read", "clipboard-write"]))


@pytest.fixture
def blank(playground, site):
    """The tab as a new visitor has it. An exception or a breach of the page's policy fails the test."""
    page = playground.page
    page.unroute_all()
    page.goto(f"{site.url}/healthz")
    page.evaluate("localStorage.clear()")
    page.set_viewport_size({"width": 1200, "height": 800})
    page.emulate_media(color_scheme="light")
    playground.complaints.clear()
    yield playground
    assert playground.complaints == []


@pytest.fixture
def deck(blank, site):
    return blank.open(site.url)

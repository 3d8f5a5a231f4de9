import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from playground.driver import PATIENCE_S, ROOT, Playground
from server.harness import LOWERDECK, serving


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A server whose playground is bundled from the sources as they are now."""
    subprocess.run([sys.executable, ROOT / "hatch_build.py"], check=True)
    with serving([*LOWERDECK, "serve"], data_dir=tmp_path_factory.mktemp("playground")) as server:
        yield server


@pytest.fixture(scope="module")
def playground():
    """It lasts for one module only: Playwright keeps an event loop running, which other tests would trip over."""
    expect.set_options(timeout=1000 * PATIENCE_S)
    with sync_playwright() as playwright:
        shell = shutil.which("chromium-headless-shell")
        browser = playwright.chromium.launch(executable_path=shell, args=["--disable-gpu"])
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        context.set_default_timeout(1000 * PATIENCE_S)
        yield Playground(context.new_page())


@pytest.fixture
def blank(playground, site):
    """A new visitor's tab, less the costly extras. An exception or a breach of the page's policy fails the test."""
    page = playground.page
    page.unroute_all()
    page.goto(f"{site.url}/healthz")
    page.evaluate("""() => {
        localStorage.clear();
        sessionStorage.clear();
        localStorage["lowerdeck.measure"] = localStorage["lowerdeck.remarks"] = "off";
    }""")
    page.set_viewport_size({"width": 1000, "height": 700})
    page.emulate_media(color_scheme="light")
    playground.complaints.clear()
    yield playground
    assert playground.complaints == []


@pytest.fixture
def deck(blank, site):
    return blank.open(site.url)

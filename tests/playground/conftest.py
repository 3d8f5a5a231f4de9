import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from playground.driver import ROOT, Playground
from service.harness import LOWERDECK, serving

PATIENCE_MS = 30_000


@pytest.fixture(scope="session")
def site():
    """A server whose playground is bundled from the sources as they are now."""
    subprocess.run([sys.executable, ROOT / "hatch_build.py"], check=True)
    with serving([*LOWERDECK, "serve"]) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    """It lasts for one module only: Playwright keeps an event loop running, which other tests would trip over."""
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def blank(browser):
    """A new visitor's tab. An exception or a breach of the page's policy fails the test."""
    with browser.new_context(viewport={"width": 1400, "height": 1000}) as context:
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        playground = Playground(context.new_page())
        yield playground
    assert playground.complaints == []


@pytest.fixture
def deck(blank, site):
    return blank.open(site.url)

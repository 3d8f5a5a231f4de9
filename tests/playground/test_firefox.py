"""The playground's main paths in a stock Firefox, which Playwright cannot drive."""

import shutil

import pytest
from marionette_driver import By, Wait
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from lowerdeck import runtime
from playground.driver import IS_SETTLED, PATIENCE_S
from support import needs

pytestmark = [needs("firefox-esr"), pytest.mark.xdist_group("playground")]

# Fewer processes, and no pages of its own, start sooner.
PREFERENCES = {
    "accessibility.force_disabled": 1,
    "browser.newtab.preload": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
    "layout.frame_rate": 10,
}


@pytest.fixture
def firefox(tmp_path):
    browser = Marionette(
        bin=shutil.which("firefox-esr"),
        port=0,
        headless=True,
        prefs=PREFERENCES,
        workspace=str(tmp_path),
        gecko_log=str(tmp_path / "gecko.log"),
    )
    try:
        browser.start_session()
        browser.timeout.implicit = PATIENCE_S
        yield browser
    finally:
        browser.instance.close(clean=True)
        browser.instance = None


@pytest.mark.skipif(bool(runtime.sandbox_problem()), reason="no sandbox")
def test_typing_running_examples_undo_and_sharing(firefox, site):
    def find(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    def until(condition):
        Wait(firefox, PATIENCE_S).until(lambda _: firefox.execute_script(f"return {condition}"), message=condition)

    def expect(selector, text):
        until(f"document.querySelector({selector!r})?.textContent.includes({text!r}) && {IS_SETTLED}")

    source = "[aria-label='MLIR source']"
    firefox.navigate(site.url)
    expect("#pane-llvm", "define void @matmul")
    find(source).send_keys(Keys.CONTROL, "a")
    find(source).send_keys("func.func @f(%m: memref<2x2xf32>) {", Keys.ENTER, "return", Keys.ENTER, "}")
    firefox.refresh()
    expect(source, "func.func @f(%m: memref<2x2xf32>) {  return}")
    find("#tab-passes").click()
    expect("#step .added", "llvm.func")

    find("#tab-run").click()
    find(".field input").clear()
    find(".field input").send_keys("[[.5 2.] [3. 4.]]", Keys.ENTER)
    expect("#values tbody", "0.52")
    find("figure button").click()
    assert find("canvas").get_attribute("width") == "2"

    find("#open-gallery").click()
    until("document.querySelector('#gallery').open")
    find("#gallery-search").send_keys("in_place", Keys.ENTER)
    expect(".explanation", "copied")
    find(source).send_keys(Keys.CONTROL, "z")
    until("document.querySelector('.field input')?.value == '[[.5 2.] [3. 4.]]'")

    find("#share").click()
    link = find("#export[open] textarea").get_property("value")
    find("#export button").click()
    find(".field input").send_keys("edited")
    firefox.navigate(link)
    until("document.querySelector('.field input')?.value == '[[0.5, 2], [3, 4]]'")

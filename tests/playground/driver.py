"""Drives the playground as a visitor would."""

from pathlib import Path

from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
PATIENCE_S = 60
IS_SETTLED = "/ok|warning|error/.test(document.getElementById('status').dataset.state)"
DROP = """(target, [name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    target.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


class Playground:
    def __init__(self, page):
        self.page = page
        self.status = page.locator("#status")
        self.notice = page.locator("#notices")
        self.problems = page.locator("#problems")
        self.source = page.locator("[aria-label='MLIR source']")
        self.pipeline = page.locator("[aria-label='Pipeline']")
        self.output = page.locator(".pane:not([hidden])")
        self.complaints = []
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("console", self._overhear)

    def _overhear(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.complaints.append(message.text)

    def open(self, url):
        self.page.goto(url)
        self.settle()
        return self

    def settle(self):
        self.page.wait_for_function(f"() => {IS_SETTLED}")

    def replace(self, editor, text):
        editor.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(text)

    def write(self, ir):
        self.replace(self.source, ir)
        self.settle()

    def press(self, name):
        self.button(name).first.click()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def tab(self, name):
        self.page.get_by_role("tab", name=name, exact=True).click()
        self.settle()

    def pick(self, words):
        """The first match in the dialog that is opening."""
        search = self.page.locator("#gallery-search")
        search.fill(words)
        search.press("Enter")

    def pick_example(self, words):
        self.page.keyboard.press("ControlOrMeta+k")
        self.pick(words)
        self.settle()

    def undo(self):
        self.source.press("ControlOrMeta+z")

    def drop(self, target, name, content):
        target.evaluate(DROP, [name, list(content)])

    def refuse(self, status, *, times=None, wait=None, path="compile", **answer):
        headers = {} if wait is None else {"Retry-After": str(wait)}
        self.page.route(
            f"**/v1/{path}", lambda route: route.fulfill(status=status, headers=headers, **answer), times=times
        )

    def run(self, verdict="OK"):
        self.page.keyboard.press("ControlOrMeta+Enter")
        expect(self.page.locator(".verdict .badge")).to_have_text(verdict)
        self.settle()

    def field(self, name):
        return self.page.locator(".field:not([hidden])", has_text=name).locator("input")

    def complaint(self, name):
        return self.page.locator(".field", has_text=name).locator(".complaint")

    def download(self, button):
        with self.page.expect_download() as download:
            self.press(button)
        return download.value.suggested_filename, download.value.path().read_bytes()

    def table(self, name):
        rows = self.page.locator("figure", has=self.page.get_by_text(name, exact=True)).locator("tbody tr")
        return [row.locator("td").all_inner_texts() for row in rows.all()]

    def export(self, button):
        """What a button puts on the clipboard."""
        self.press(button)
        expect(self.page.locator("#export[open] #export-state")).to_have_text("Copied to the clipboard.")
        self.page.keyboard.press("Escape")
        return self.page.evaluate("navigator.clipboard.readText()")

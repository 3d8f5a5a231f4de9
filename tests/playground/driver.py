"""Drives the playground as a visitor would."""

from pathlib import Path

from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]


class Playground:
    def __init__(self, page):
        self.page = page
        self.status = page.locator("#status")
        self.notice = page.get_by_role("alert")
        self.problems = page.get_by_role("list", name="Problems")
        self.source = page.get_by_role("textbox", name="MLIR source")
        self.pipeline = page.get_by_role("textbox", name="Pipeline")
        self.output = page.get_by_role("tabpanel")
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
        self.page.wait_for_function("() => /ok|warning|error/.test(document.getElementById('status').dataset.state)")

    def replace(self, editor, text):
        editor.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(text)

    def write(self, ir):
        self.replace(self.source, ir)
        self.settle()

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).first.click()

    def tab(self, name):
        self.page.get_by_role("tab", name=name, exact=True).click()
        self.settle()

    def pick_example(self, words):
        self.press("Examples")
        search = self.page.get_by_role("searchbox")
        search.fill(words)
        search.press("Enter")
        self.settle()

    def run(self, verdict="OK"):
        self.page.keyboard.press("ControlOrMeta+Enter")
        expect(self.page.locator(".verdict .badge")).to_have_text(verdict)

    def field(self, name):
        return self.page.locator("#fields").get_by_label(name)

    def table(self, name):
        rows = self.page.locator("figure", has=self.page.get_by_text(name, exact=True)).locator("tbody tr")
        return [row.locator("td").all_inner_texts() for row in rows.all()]

    def export(self, button):
        """What a button puts on the clipboard."""
        self.press(button)
        expect(self.page.get_by_role("dialog")).to_contain_text("Copied to the clipboard.")
        self.page.keyboard.press("Escape")
        return self.page.evaluate("navigator.clipboard.readText()")

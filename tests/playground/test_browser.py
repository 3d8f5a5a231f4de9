"""The playground in Chromium, against a real server."""

import json
import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from lowerdeck import runtime
from server.harness import LOWERDECK, environment, serving
from support import needs

pytestmark = [needs("chromium"), pytest.mark.xdist_group("playground")]
runs_programs = pytest.mark.skipif(bool(runtime.sandbox_problem()), reason="no sandbox")

MARKUP = "<img src=x onerror=alert(1)>"
ECHO = '''// $HOME `id` 'it' \\n """ é
func.func @other() { return }
func.func @echo(%n: i64, %x: f32, %m: memref<?x2xf32>) -> (i64, f32) {
  %c0 = arith.constant 0 : index
  memref.store %x, %m[%c0, %c0] : memref<?x2xf32>
  return %n, %x : i64, f32
} // "'''
BEYOND_DOUBLES = 2**53 + 1


def function(name):
    return f"func.func @{name}() {{ return }}"


def fill_echo(deck):
    deck.write(ECHO)
    deck.tab("Run")
    deck.page.get_by_label("Entry").select_option("echo")
    deck.field("%n").fill(str(BEYOND_DOUBLES))
    deck.field("%x").fill("-0.0")
    deck.field("%m").fill("[[1, 0.1], [nan, -inf]]")


def test_an_error_is_underlined_where_it_is_until_it_is_fixed(deck):
    deck.write('func.func @f() -> i32 attributes {a = "😀😀"} { return %missing : i32 }')
    expect(deck.status).to_have_text("Compile error")
    expect(deck.page.locator(".cm-lintRange-error")).to_have_text("%missing")
    expect(deck.page.get_by_text("Out of date")).to_be_visible()

    deck.problems.get_by_title("Go to this place").first.click()
    deck.page.keyboard.insert_text("%c")
    expect(deck.source).to_contain_text("return %c : i32")
    deck.write("func.func @f(%c: i32) -> i32 { return %c : i32 }")
    expect(deck.output).to_contain_text("define i32 @f(")
    expect(deck.page.locator(".cm-lintRange-error")).to_have_count(0)
    expect(deck.problems).to_be_hidden()
    expect(deck.page.get_by_text("Out of date")).to_be_hidden()


def test_typing_indents_and_completes_ops(deck):
    deck.replace(deck.source, "func.func @f() ")
    deck.page.keyboard.type("{\nscf.execute_r")
    deck.page.get_by_role("option", name="scf.execute_region").click()
    deck.page.keyboard.type(" {\nscf.yield")
    deck.page.keyboard.press("ArrowDown")
    deck.page.keyboard.type("\nreturn")
    lines = ["func.func @f() {", "  scf.execute_region {", "    scf.yield", "  }", "  return", "}"]
    assert deck.source.locator(".cm-line").all_text_contents() == lines


def test_a_slow_reply_never_replaces_a_newer_one(deck):
    # The reply is held once it has been read in full, so that aborting its request cannot save the page.
    deck.page.evaluate("""() => {
        const read = Response.prototype.text;
        Response.prototype.text = async function () {
            const text = await read.call(this);
            if (text.includes("@older")) await new Promise((resolve) => (window.release = resolve));
            return text;
        };
    }""")
    deck.replace(deck.source, function("older"))
    deck.page.wait_for_function("() => 'release' in window")
    deck.write(function("newer"))
    deck.page.evaluate("() => { release(); return new Promise(requestAnimationFrame); }")
    assert "@newer" in deck.output.inner_text()


def test_the_pipeline_starts_from_auto_completes_and_takes_a_hint(deck):
    chosen = deck.page.locator("#chosen button").all_inner_texts()
    assert chosen[:2] == ["lower-affine", "convert-scf-to-cf"]
    deck.press("Edit passes")
    expect(deck.pipeline).to_have_text(", ".join(chosen))

    deck.replace(deck.pipeline, "lower-affine, convert-func-to-l")
    deck.page.get_by_role("option", name="convert-func-to-llvm").click()
    deck.page.keyboard.type("{index")
    deck.page.get_by_role("option", name="index-bitwidth").click()
    deck.page.keyboard.type("64}")
    expect(deck.pipeline).to_have_text("lower-affine, convert-func-to-llvm{index-bitwidth=64}")
    expect(deck.problems).to_contain_text("not_lowered")
    deck.press("Apply")
    expect(deck.pipeline).to_contain_text("convert-scf-to-cf")
    expect(deck.status).to_have_text("OK")
    deck.press("Back to auto")
    expect(deck.page.locator("#chosen button")).to_have_text(chosen)


def test_stepping_through_passes_shows_what_each_changed(deck):
    added, removed = deck.output.locator(".added"), deck.output.locator(".removed")
    deck.press("lower-affine")
    expect(removed.first).to_contain_text("affine.for")
    expect(added.filter(has_text="scf.for")).to_have_count(3)
    expect(deck.output.get_by_role("option", selected=True)).to_have_text(re.compile(r"lower-affine.*\d ms"))
    expect(added.filter(has_text="arith.mulf")).to_have_count(0)
    deck.page.get_by_label("Ignore renumbering").uncheck()
    expect(added.filter(has_text="arith.mulf")).to_have_count(1)

    deck.output.get_by_role("listbox").press("ArrowDown")
    expect(removed.filter(has_text="scf.for")).to_have_count(3)
    expect(added.filter(has_text="cf.cond_br")).to_have_count(3)
    deck.page.get_by_label("Diff", exact=True).uncheck()
    expect(deck.output.get_by_role("textbox")).not_to_contain_text("scf.for")

    deck.page.get_by_label("Diff", exact=True).check()
    deck.replace(deck.pipeline, "--mlir-print-op-generic --symbol-dce")
    expect(deck.page.locator("#step-summary")).to_have_text(re.compile("symbol-dce.*no change"))


def test_source_and_llvm_lines_light_each_other_and_each_listing_shows(deck):
    deck.source.get_by_text("arith.mulf").click()
    expect(deck.output.locator(".linked")).to_have_text([re.compile("= fmul float")])
    deck.output.get_by_text("fadd").click()
    expect(deck.source.locator(".linked")).to_have_text([re.compile("arith.addf")])

    deck.write("func.func @f(%x: f32) -> f32 { %y = arith.mulf %x, %x : f32  return %y : f32 }")
    for tab, text in [("MLIR", "llvm.fmul"), ("Optimised", "memory(none)"), ("Assembly", "f:")]:
        deck.tab(tab)
        expect(deck.output).to_contain_text(text)
    deck.page.get_by_label("Target").select_option("aarch64-unknown-linux-gnu")
    expect(deck.output).to_contain_text("fmul s0, s0, s0")


@runs_programs
def test_the_form_runs_a_function_and_shows_its_values_exactly(deck):
    deck.run()
    assert deck.table("%c") == [["42", "48", "54"], ["114", "136", "158"], ["186", "224", "262"]]

    fill_echo(deck)
    expect(deck.page.get_by_text("Out of date")).to_be_visible()
    deck.run()
    expect(deck.output.locator(".scalar")).to_have_text([str(BEYOND_DOUBLES), "-0.0"])
    assert deck.table("%m") == [["-0.0", "0.1"], ["nan", "-inf"]]
    expect(deck.output.locator("td.changed")).to_have_text(["-0.0"])

    deck.field("%m").fill("ones")
    deck.field("%m").press("Enter")
    expect(deck.field("%m")).to_have_js_property("validationMessage", "This type needs a shape, as in ones(4, 4).")
    deck.field("%m").fill("iota(2, 3)")
    deck.run("Compile error")
    expect(deck.problems).to_contain_text("bad_argument")


@runs_programs
def test_tensors_and_complex_numbers_have_fields_and_tables(deck):
    deck.write("""!row = tensor<?xcomplex<f32>>
    !none = tensor<0xcomplex<f64>>
    func.func @main(%t: !row, %z: complex<f32>, %e: !none) -> (!row, complex<f32>, !none) {
      %c0 = arith.constant 0 : index
      %conjugate = complex.conj %z : complex<f32>
      %r = tensor.insert %conjugate into %t[%c0] : !row
      return %r, %z, %e : !row, complex<f32>, !none
    }""")
    deck.tab("Run")
    expect(deck.field("%t")).to_have_value("[[0, 0], [1, 0], [2, 0], [3, 0]]")
    deck.field("%z").fill("[0.1, inf]")
    deck.run()
    assert deck.table("#0") == [["0.1 - infi", "1 + 0i", "2 + 0i", "3 + 0i"]]
    expect(deck.page.locator("#outcome .scalar")).to_have_text("0.1 + infi")
    expect(deck.output).to_contain_text("No elements.")
    expect(deck.output).not_to_contain_text("Arguments after the run")


@runs_programs
def test_a_fault_is_underlined_and_markup_stays_text(deck):
    deck.write(f"""func.func @main() {{
      vector.print str "{MARKUP}"
      %no = arith.constant false
      cf.assert %no, "{MARKUP}"
      return
    }}""")
    deck.run("Runtime error")
    expect(deck.page.locator("#stdout")).to_contain_text(MARKUP)
    expect(deck.problems).to_contain_text(MARKUP)
    expect(deck.page.locator(".cm-lintRange-error")).to_have_text("cf.assert")
    expect(deck.page.locator("main img")).to_have_count(0)


@runs_programs
def test_a_gpu_example_runs_and_undo_brings_the_draft_back(deck):
    deck.write(function("mine"))
    deck.tab("PTX")
    expect(deck.output).to_contain_text("no GPU kernels")
    deck.pick_example("gpu saxpy")
    expect(deck.output).to_contain_text(".entry saxpy")
    deck.run()
    expect(deck.page.locator("#stdout")).to_contain_text("[12, 24, 36, 48, 60]")
    expect(deck.page.locator(".verdict")).to_contain_text("in kernels")
    deck.source.press("ControlOrMeta+z")
    expect(deck.source).to_have_text(function("mine"))
    deck.settle()
    deck.page.reload()
    expect(deck.source).to_have_text(function("mine"))


@runs_programs
@needs("curl")
def test_copied_commands_send_what_the_page_shows(deck):
    def output(*command):
        env = environment() | {"no_proxy": "127.0.0.1"}
        return subprocess.run(command, capture_output=True, text=True, check=True, env=env).stdout

    assert "define void @matmul" in output(sys.executable, "-c", deck.export("Copy as Python"))
    fill_echo(deck)
    reply = json.loads(output("sh", "-c", deck.export("Copy as curl")))
    assert str(reply["execution"]["results"]) == f"[{BEYOND_DOUBLES}, -0.0]"
    script = deck.export("Copy as Python") + f"assert IR == {ECHO!r}"
    assert output(sys.executable, "-c", script).startswith(f"[{BEYOND_DOUBLES}, -0.0]")


def test_a_link_opens_on_a_later_server_once_a_key_is_given(deck, data_dir):
    fill_echo(deck)
    deck.replace(deck.pipeline, "cse, convert-to-llvm")
    deck.page.get_by_label("Level").select_option("O1")
    fragment = deck.export("Share").partition("#")[2]

    key = "a-key-for-this-test-alone"
    with serving([*LOWERDECK, "serve"], data_dir=data_dir, api_keys=key) as successor:
        deck.page.goto(f"{successor.url}/#{fragment}")
        for attempt, complaint in [("wrong", "needs an API key"), (key, "does not accept your API key")]:
            expect(deck.notice).to_contain_text(complaint)
            deck.press("Enter a key")
            deck.page.get_by_label("Key", exact=True).fill(attempt)
            deck.page.keyboard.press("Enter")
        expect(deck.field("%n")).to_have_value(str(BEYOND_DOUBLES))
        expect(deck.field("%m")).to_have_value('[[1, 0.1], ["nan", "-inf"]]')
        expect(deck.pipeline).to_have_text("cse, convert-to-llvm")
        expect(deck.page.get_by_label("Level")).to_have_value("1")
        expect(deck.notice).to_be_hidden()
        command = deck.export("Copy as curl")
        assert "$LOWERDECK_API_KEY" in command
        assert key not in command

        assert deck.page.url.endswith(fragment)
        deck.write(function("edited"))
        assert "#" not in deck.page.url


def test_links_made_elsewhere_open_or_say_why_not(blank, site):
    pipeline = ["--cse", {"name": "convert-func-to-llvm", "options": {"index-bitwidth": 32}}]
    body = {"ir": "func.func private @f(index)\r\n", "pipeline": pipeline, "emit": ["mlir"], "filename": MARKUP}
    deck = blank.open(f"{site.url}/#s={site.client.post('/v1/snippets', json=body).json()['id']}")
    expect(deck.output).to_contain_text("llvm.func @f(i32)")
    expect(deck.page.get_by_role("heading", name=MARKUP)).to_be_visible()

    deck.open(f"{site.url}/?again#s={'0' * 32}")
    expect(deck.notice).to_contain_text("no program under that link")
    expect(deck.output).to_contain_text("llvm.func @f(i32)")


def test_a_hint_names_the_pages_own_control(deck):
    problems = deck.page.get_by_label("Problems")
    deck.write('"toy.op"() : () -> ()')
    expect(problems).to_contain_text("the “Allow unregistered dialects” box")
    deck.write("func @old() { return }")
    expect(problems).to_contain_text("the Upgrade button rewrites")


def test_old_mlir_is_upgraded_and_undo_brings_it_back(deck):
    upgrade = deck.page.get_by_role("button", name="Upgrade")
    expect(upgrade).to_be_hidden()
    deck.write("func @old() { return }")
    upgrade.click()
    expect(deck.source).to_contain_text("func.func @old")
    expect(upgrade).to_be_hidden()
    deck.page.keyboard.press("ControlOrMeta+z")
    expect(deck.source).to_have_text("func @old() { return }")


@runs_programs
def test_checks_find_the_race_in_the_gallery(deck):
    deck.pick_example("race")
    deck.tab("Run")
    deck.page.get_by_label("Checks").check()
    deck.page.keyboard.press("ControlOrMeta+Enter")
    expect(deck.problems).to_contain_text("data_race")


@runs_programs
def test_a_shader_runs_on_a_grid(deck):
    deck.pick_example("compute shader sums")
    deck.tab("Run")
    deck.page.get_by_label("Entry").select_option("sum")
    deck.field("Grid").fill("2")
    deck.field("values").fill("[1, 2, 3, 4, 5, 6, 7, 8]")
    deck.field("sums").fill("[0, 0]")
    deck.run()
    assert deck.table("%sums") == [["10", "26"]]


def test_a_busy_server_is_explained_and_asked_again(deck):
    def refuse_once(status, wait):
        answer = {"status": status, "json": {"detail": "the queue is full"}, "headers": {"Retry-After": str(wait)}}
        deck.page.route("**/v1/compile", lambda route: route.fulfill(**answer), times=1)

    refuse_once(503, 60)
    deck.write(function("first"))
    expect(deck.notice).to_contain_text("cannot take this job now: the queue is full. Trying again in 60 s.")
    refuse_once(429, 1)
    deck.press("Try now")
    expect(deck.notice).to_contain_text("Too many requests")
    expect(deck.output).to_contain_text("@first")
    expect(deck.notice).to_be_hidden()


def test_it_works_by_keyboard_in_the_dark_and_on_a_phone(deck):
    page, body = deck.page, deck.page.locator("body")
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(body).not_to_have_css("background-color", "rgb(255, 255, 255)")
    page.get_by_role("button", name="Dark theme").press("Enter")
    expect(body).to_have_css("background-color", "rgb(255, 255, 255)")

    deck.source.press("Escape")
    page.keyboard.press("Tab")
    expect(deck.pipeline).to_be_focused()
    page.set_viewport_size({"width": 360, "height": 700})
    tabs = page.get_by_role("tab")
    tabs.first.focus()
    for index in range(tabs.count()):
        expect(tabs.nth(index)).to_have_attribute("aria-selected", "true")
        expect(tabs.nth(index)).to_be_focused()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.keyboard.press("ArrowRight")

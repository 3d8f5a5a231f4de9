"""The playground in Chromium, against a real server."""

import io
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from lowerdeck import runtime
from playground.driver import Playground
from server.harness import environment
from support import needs

pytestmark = [needs("chromium-headless-shell"), pytest.mark.xdist_group("playground")]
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
SPIN = 'func.func @main() {\n  cf.br ^again\n^again:\n  vector.print str ""\n  cf.br ^again\n}'
# In one step, since painting the gallery for each example would cost more than running it.
OPEN_AND_RUN = """async (path) => {
    await document.getElementById("open-gallery").onclick();
    [...document.querySelectorAll(".card code")].find((caption) => caption.textContent === path).click();
    document.getElementById("run").click();
}"""
MISFITS = """() => [...document.querySelectorAll("button, select, input:not([type=checkbox])")]
    .filter((control) => control.checkVisibility())
    .map((control) => [control, control.getBoundingClientRect()])
    .filter(([control, box]) => box.height < 44 || (box.right > innerWidth && !control.closest("#chosen")))
    .map(([control]) => control.outerHTML)"""


def function(name):
    return f"func.func @{name}() {{ return }}"


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def link_to(site, **request):
    return f"{site.url}/#s={site.client.post('/v1/snippets', json=request).json()['id']}"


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


def test_typing_indents_completes_and_is_kept_through_a_reload(deck):
    deck.replace(deck.source, "func.func @f() ")
    deck.page.keyboard.type("{\nscf.execute_r")
    deck.page.get_by_role("option", name="scf.execute_region").click()
    deck.page.keyboard.type(" {\nscf.yield\n}\nreturn\n}")
    deck.page.reload()
    lines = ["func.func @f() {", "  scf.execute_region {", "    scf.yield", "  }", "  return", "}"]
    expect(deck.source.locator(".cm-line")).to_have_count(len(lines))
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

    deck.output.get_by_role("listbox").press("ArrowDown")
    expect(removed.filter(has_text="scf.for")).to_have_count(3)
    expect(added.filter(has_text="cf.cond_br")).to_have_count(3)
    expect(added.filter(has_text="arith.mulf")).to_have_count(0)
    deck.page.get_by_label("Ignore renumbering").uncheck()
    expect(added.filter(has_text="arith.mulf")).to_have_count(1)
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
    name, image = deck.download("Download object")
    assert (name, image[:4], image[18]) == ("input.o", b"\x7fELF", 183)  # EM_AARCH64
    name, header = deck.download("Download header")
    assert (name, b"float f(float" in header) == ("input.h", True)

    deck.page.get_by_label("CPU", exact=True).fill("cortex-a533")
    expect(deck.problems).to_contain_text("unknown_target")
    deck.tab("PTX")
    expect(deck.output).to_contain_text("no GPU kernels")
    expect(deck.button("Copy")).to_be_disabled()
    deck.tab("Assembly")
    deck.press("Apply")
    expect(deck.page.get_by_label("CPU", exact=True)).to_have_value("cortex-a53")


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
    expect(deck.complaint("%m")).to_have_text("This type needs a shape, as in ones(4, 4).")
    deck.field("%m").fill("iota(2, 3)")
    deck.run("Bad argument")
    expect(deck.complaint("%m")).to_have_text("Expected shape ?x2, got shape 2x3.")
    expect(deck.problems).to_be_hidden()
    deck.field("%m").fill("[[1. 2.]\n [3. 4.]]")
    expect(deck.complaint("%m")).to_be_hidden()
    deck.field("%x").fill(".5")
    deck.run()
    assert deck.table("%m") == [["0.5", "2"], ["3", "4"]]


@runs_programs
def test_tensors_complex_numbers_and_files_have_fields_tables_and_maps(deck, tmp_path):
    deck.write("""!row = tensor<?xcomplex<f32>>
    !none = tensor<0xcomplex<f64>>
    func.func @main(%t: !row, %z: complex<f32>, %e: !none, %b: memref<?x?xi8>) -> (!row, complex<f32>, !none) {
      %c0 = arith.constant 0 : index
      %conjugate = complex.conj %z : complex<f32>
      %r = tensor.insert %conjugate into %t[%c0] : !row
      return %r, %z, %e : !row, complex<f32>, !none
    }""")
    deck.tab("Run")
    expect(deck.field("%t")).to_have_value("[[0, 0], [1, 0], [2, 0], [3, 0]]")
    deck.drop(deck.field("%t"), "t.npy", b"text")
    expect(deck.complaint("%t")).to_contain_text("not a .npy file")
    deck.drop(deck.field("%t"), "t.npy", npy(np.array([0, 1 + 2j])))
    expect(deck.field("%t")).to_have_value("[[0, 0], [1, 2]]")
    deck.field("%z").fill("[0.1, inf]")
    np.save(tmp_path / "b.npy", np.tril(np.full((40, 50), 200, np.uint8)))
    with deck.page.expect_file_chooser() as chooser:
        deck.page.get_by_title("Upload a NumPy file for %b").click()
    chooser.value.set_files(tmp_path / "b.npy")
    expect(deck.field("%b")).to_have_value("b.npy (40 \N{MULTIPLICATION SIGN} 50)")
    deck.run()
    assert deck.table("#0") == [["0.1 - infi", "1 + 2i"]]
    expect(deck.page.locator("#outcome .scalar")).to_have_text("0.1 + infi")
    expect(deck.output).to_contain_text("No elements.")

    picture = deck.output.locator("canvas")
    picture.hover(position={"x": 1, "y": 8})
    expect(deck.output.locator(".readout")).to_have_text("[1, 0] = -56")
    blue, white = picture.evaluate("(c) => [0, 1].map((x) => [...c.getContext('2d').getImageData(x, 0, 1, 1).data])")
    assert blue[2] > 2 * blue[0]
    assert white[0] == white[2] > 240
    deck.press("Heat map")
    expect(deck.output.locator("figure", has_text="%b").locator("td").first).to_have_text("-56")
    expect(deck.output.locator("td.changed")).to_have_count(0)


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
def test_a_run_can_be_stopped_and_given_a_timeout(deck):
    deck.write(SPIN)
    held = []
    deck.page.route(
        "**/v1/compile", lambda route: held.append(route) if "execute" in route.request.post_data else route.fallback()
    )
    deck.page.keyboard.press("ControlOrMeta+Enter")
    deck.page.get_by_role("tab", name="MLIR", exact=True).click()
    expect(deck.output).to_contain_text("llvm.br")
    expect(deck.status).to_have_text("Running")
    deck.page.get_by_role("tab", name="Run").click()
    with deck.page.expect_event("requestfailed", lambda request: "execute" in request.post_data):
        deck.press("Stop")
    expect(deck.output).to_contain_text("Stopped.")
    deck.page.unroute_all()

    deck.page.get_by_label("Timeout").fill("soon")
    deck.page.keyboard.press("Enter")
    expect(deck.output).to_contain_text("a number of seconds")
    deck.page.get_by_label("Timeout").fill("0.05")
    deck.run("Timed out")
    expect(deck.output).to_contain_text("0.05 s")


@runs_programs
def test_every_example_runs_with_its_own_settings(deck):
    shows = {
        "checks/overrun.mlir": "index 8 is outside",
        "checks/race.mlir": "race",
        "collatz.mlir": "111",
        "frameworks/jax_gradient_step.mlir": "1.50.75",
        "linalg/matmul_on_gpu.mlir": "in kernels",
        "spirv/shader.mlir": "1026",
    }
    deck.page.keyboard.press("ControlOrMeta+k")
    for word in ("cuda", "ptx"):
        deck.page.locator("#gallery-search").fill(word)
        expect(deck.page.locator("#gallery-list")).to_contain_text("gpu/saxpy.mlir")
    deck.pick("gpu/saxpy.mlir")
    expect(deck.output).to_contain_text(".entry saxpy")
    for example in deck.page.evaluate("fetch('assets/examples.json').then((reply) => reply.json())"):
        path = example["caption"]
        deck.page.evaluate(OPEN_AND_RUN, path)
        deck.settle()
        shown, name, entry, problems = deck.page.evaluate(
            "['outcome', 'filename', 'entry', 'problems'].map((id) => document.getElementById(id))"
            ".map((part) => part.value ?? part.textContent)"
        )
        assert shown.lstrip().startswith("Runtime error" if path.startswith("checks") else "OK"), shown
        assert (name, entry) == (path, example["draft"].get("entry", "main"))
        assert shows.pop(path, "") in shown
        assert "schedule_not_run" not in problems
    assert not shows


@runs_programs
def test_remarks_and_the_profile_are_beside_their_lines_and_runs_compare(deck):
    deck.write("""func.func @main(%t: tensor<2xf32>, %x: f32) -> (tensor<2xf32>, tensor<2xf32>) {
      %c0 = arith.constant 0 : index
      %twice = arith.addf %t, %t : tensor<2xf32>
      %y = affine.for %i = 0 to 4000000 iter_args(%z = %x) -> f32 { %n = math.sqrt %z : f32  affine.yield %n : f32 }
      %new = tensor.insert %y into %twice[%c0] : tensor<2xf32>
      return %new, %twice : tensor<2xf32>, tensor<2xf32>
    }""")
    deck.page.get_by_label("Remarks").select_option("brief")
    why = deck.source.locator(".cm-line:has-text('tensor.insert') + .explanation")
    expect(why).to_contain_text(re.compile("^copied.*line 6"))
    deck.page.locator(".remark-label", has_text="copied").click()
    expect(why).to_have_count(0)

    deck.tab("Run")
    deck.page.get_by_label("Measure").check()
    deck.run()
    expect(deck.page.locator("#timing")).to_contain_text(re.compile(r"median of \d+ calls.*line 4"))
    expect(deck.source.locator(".heat-4")).to_contain_text("math.sqrt")
    deck.page.get_by_label("Measure").uncheck()
    deck.press("Pin")
    deck.replace(deck.pipeline, "cse, auto")
    expect(deck.source.locator(".heat-4")).to_have_count(0)
    deck.run()
    comparison = deck.page.locator("#comparison")
    expect(comparison.locator("code")).to_have_text(["auto", "cse, auto"])
    expect(comparison).to_contain_text(re.compile("(fast|faster|slower)The results are identical"))
    deck.field("%x").fill("0")
    deck.run()
    expect(comparison).to_contain_text("The arguments differ")


def test_settings_and_arguments_outlive_an_example_a_file_a_rename_and_a_reload(deck):
    def expect_mine(entry="echo"):
        expect(deck.field("%n")).to_have_value(str(BEYOND_DOUBLES))
        expect(deck.page.get_by_label("Entry")).to_have_value(entry)
        expect(deck.page.get_by_label("Checks")).to_be_checked()
        expect(deck.page.get_by_label("Level")).to_have_value("1")
        expect(deck.pipeline).to_have_text("cse, auto")

    fill_echo(deck)
    deck.page.get_by_label("Checks").check()
    deck.page.get_by_label("Level").select_option("O1")
    deck.replace(deck.pipeline, "cse, auto")
    deck.pick_example("collatz")
    expect(deck.pipeline).to_have_text("auto")
    deck.page.keyboard.press("ControlOrMeta+z")
    expect_mine()

    deck.drop(deck.source, "wide.mlir", function("wide").encode("utf-16"))
    expect(deck.notice).to_contain_text("wide.mlir was not opened. It is not text in UTF-8.")
    deck.drop(deck.source, "saved.mlir", "// é\r\nfunc.func @dropped() { return }".encode("utf-8-sig"))
    expect(deck.source.locator(".cm-line")).to_have_text(["// é", function("dropped")])
    expect(deck.page.locator("#filename")).to_have_text("saved.mlir")
    expect(deck.notice).to_be_hidden()
    deck.undo()
    expect_mine()

    deck.write(ECHO.replace("@echo", "@renamed"))
    deck.tab("MLIR")
    deck.export("Share")
    deck.page.reload()
    deck.tab("Run")
    expect_mine("renamed")


def test_each_tab_keeps_its_draft_and_a_link_displaces_none(blank, site):
    blank.page.evaluate("(draft) => (localStorage['lowerdeck.draft'] = draft)", json.dumps({"ir": function("old")}))
    first = blank.open(site.url)
    expect(first.source).to_have_text(function("old"))
    first.write(function("first"))
    with first.page.context.new_page() as page:
        second = Playground(page).open(link_to(site, ir=function("linked")))
        expect(second.source).to_have_text(function("linked"))
        second.press("Back to your draft")
        expect(second.source).to_have_text(function("first"))
        second.write(function("second"))
    first.page.reload()
    expect(first.source).to_have_text(function("first"))
    first.press("Drafts")
    expect(first.page.locator(".card span")).to_have_text(["@second", "@first", "@old"])
    first.page.get_by_role("button", name="Discard").last.click()
    expect(first.page.locator(".card span")).to_have_text(["@second", "@first"])
    first.pick("second")
    expect(first.source).to_have_text(function("second"))

    first.page.evaluate("() => { window.store = Storage.prototype.setItem; Storage.prototype.setItem = null; }")
    first.write(function("unsaved"))
    expect(first.notice).to_contain_text("cannot keep this draft")
    first.page.evaluate("() => { Storage.prototype.setItem = store; }")
    first.write(function("saved"))
    expect(first.notice).to_be_hidden()


@runs_programs
@needs("curl")
def test_copied_commands_send_what_the_page_shows(deck):
    def output(*command):
        env = environment() | {"no_proxy": "127.0.0.1"}
        return subprocess.run(command, capture_output=True, text=True, check=True, env=env).stdout

    assert "print(reply.llvm_ir)" in deck.export("Copy as Python")
    fill_echo(deck)
    reply = json.loads(output("sh", "-c", deck.export("Copy as curl")))
    assert str(reply["execution"]["results"]) == f"[{BEYOND_DOUBLES}, -0.0]"
    script = deck.export("Copy as Python") + f"assert IR == {ECHO!r}"
    assert output(sys.executable, "-c", script).startswith(f"[{BEYOND_DOUBLES}, -0.0]")
    deck.replace(deck.source, "func.func @main(%b: i1) { return }")
    assert '{"entry":"main","args":[true]}' in deck.export("Copy as curl")
    deck.replace(deck.source, "func.func @main(")
    assert "args" not in deck.export("Copy as curl")


def test_a_link_opens_once_a_key_is_given(deck, site):
    fill_echo(deck)
    deck.field("%m").fill("iota(131072, 2)")
    deck.replace(deck.pipeline, "cse, convert-to-llvm")
    deck.page.get_by_label("Level").select_option("O1")
    fragment = deck.export("Share").partition("#")[2]
    deck.page.keyboard.press("ControlOrMeta+k")
    deck.pick("collatz")

    def guard(route):
        is_allowed = route.request.headers.get("authorization") == f"Bearer {key}"
        return route.fallback() if is_allowed else route.fulfill(status=401, json={})

    key = "a-key-for-this-test-alone"
    deck.page.route("**/v1/**", guard)
    deck.page.goto(f"{site.url}/?again#{fragment}")
    for attempt, complaint in [("wrong", "needs an API key"), (key, "does not accept your API key")]:
        expect(deck.notice).to_contain_text(complaint)
        deck.page.keyboard.press("ControlOrMeta+Enter")
        deck.press("API key" if attempt == key else "Enter a key")
        deck.page.get_by_label("Key", exact=True).fill(attempt)
        deck.page.keyboard.press("Enter")
    expect(deck.field("%n")).to_have_value(str(BEYOND_DOUBLES))
    expect(deck.field("%m")).to_have_value("iota(131072, 2)")
    expect(deck.pipeline).to_have_text("cse, convert-to-llvm")
    expect(deck.page.get_by_label("Level")).to_have_value("1")
    expect(deck.output).to_contain_text("Press Run")
    expect(deck.notice).to_be_hidden()

    assert deck.page.evaluate("location.hash") == f"#{fragment}"
    deck.field("%m").fill("[[1, 2]]")
    assert deck.page.evaluate("location.hash") == ""
    command = deck.export("Copy as curl")
    assert "$LOWERDECK_API_KEY" in command
    assert key not in command


def test_links_made_elsewhere_open_or_say_why_not(blank, site):
    pipeline = ["--cse", {"name": "convert-func-to-llvm", "options": {"index-bitwidth": 32}}]
    body = {"ir": "func.func private @f(index)\r\n", "pipeline": pipeline, "emit": ["mlir"], "filename": MARKUP}
    deck = blank.open(link_to(site, **body))
    expect(deck.output).to_contain_text("llvm.func @f(i32)")
    expect(deck.page.get_by_role("heading", name=MARKUP)).to_be_visible()

    deck.open(f"{site.url}/#s={'0' * 32}")
    expect(deck.notice).to_contain_text("no program under that link")
    expect(deck.output).to_contain_text("llvm.func @f(i32)")

    deck.refuse(502, times=1, path="snippets/*")
    deck.page.goto(link_to(site, ir=function("later")))
    expect(deck.notice).to_contain_text("The link did not open. A proxy")
    deck.tab("LLVM IR")
    deck.press("Try again")
    expect(deck.output).to_contain_text("@later")
    expect(deck.notice).to_be_hidden()


def test_hints_name_the_pages_controls_and_can_be_followed(deck):
    deck.write('"toy.op"() : () -> ()')
    expect(deck.problems).to_contain_text("the “Allow unregistered dialects” box")
    deck.write("func.func @f(%value: i32) { %y = arith.addii %value, %valeu : i32 call @ff(%y) : (i32) -> () return }")
    deck.replace(deck.pipeline, "cse, lower-afine, auto")
    for wrong in ("lower-afine", "arith.addii", "%valeu", "@ff"):
        expect(deck.problems).to_contain_text(wrong)
        deck.press("Apply")
    expect(deck.status).to_have_text("OK")
    expect(deck.pipeline).to_have_text("cse, lower-affine, auto")
    expect(deck.source).to_contain_text("%y = arith.addi %value, %value : i32 call @f(%y)")

    deck.replace(deck.pipeline, "convert-loop-to-std, auto")
    expect(deck.problems).to_contain_text("legacy_syntax")
    expect(deck.button("Upgrade")).to_be_hidden()
    deck.write("func @old() { return %x }")
    expect(deck.button("Upgrade")).to_be_hidden()
    deck.write("func @old() { return }")
    expect(deck.problems).to_contain_text("the Upgrade button rewrites")
    deck.press("Upgrade")
    expect(deck.source).to_contain_text("func.func @old")
    expect(deck.button("Upgrade")).to_be_hidden()
    deck.page.keyboard.press("ControlOrMeta+z")
    expect(deck.source).to_have_text("func @old() { return }")


def test_refusals_are_explained_and_asked_again_but_not_for_ever(blank, site):
    def take_turns(route):
        """As under a rate limit: after each request that is let through, the next is refused."""
        asked.append(route.request.url.rpartition("/")[2])
        return route.fallback() if len(asked) % 2 else route.fulfill(status=429, headers={"Retry-After": "0.01"})

    asked = []
    blank.page.route("**/v1/**", take_turns)
    with blank.page.expect_response(lambda response: response.url.endswith("dialects") and response.ok):
        deck = blank.open(site.url)
    blank.page.unroute_all()
    assert asked == ["compile", "info", "info", "passes", "passes", "dialects", "dialects"]

    deck.refuse(503, times=1, wait=60, json={"detail": "the queue is full"})
    deck.write(function("first"))
    expect(deck.notice).to_contain_text("cannot take this job now: the queue is full. Trying again in 60 s.")
    deck.refuse(429, times=2, wait=0.01)
    deck.press("Try now")
    expect(deck.output).to_contain_text("@first")
    expect(deck.notice).to_be_hidden()

    deck.refuse(502, path="snippets", body="<h1>Bad Gateway</h1>")
    deck.press("Share")
    expect(deck.notice).to_contain_text("A proxy answered in the server's place: Lowerdeck is down or restarting")
    deck.tab("MLIR")
    expect(deck.notice).to_be_hidden()

    deck.refuse(502, times=5, wait=0.01)
    deck.write(function("second"))
    expect(deck.status).to_have_text("Not compiled")
    deck.press("Try again")
    expect(deck.output).to_contain_text("@second")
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
    page.set_viewport_size({"width": 320, "height": 700})
    tabs = page.get_by_role("tab")
    tabs.first.focus()
    for index in range(tabs.count()):
        expect(tabs.nth(index)).to_have_attribute("aria-selected", "true")
        expect(tabs.nth(index)).to_be_focused()
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        assert page.evaluate(MISFITS) == []
        page.keyboard.press("ArrowRight")


def test_the_apis_page_needs_no_other_site_and_its_sample_is_accepted(blank, site):
    page = blank.page
    page.goto(f"{site.url}/docs#/default/compile")
    page.locator("button.execute").click()
    expect(page.locator(".live-responses-table .response .response-col_status")).to_have_text("200")
    expect(page.locator(".live-responses-table")).to_contain_text("define i32 @twice")

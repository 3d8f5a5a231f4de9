// Holds the page together. The store, the compiler and the runner own its state, and `render` shows it.

import { compile } from "./api";
import { Catalog } from "./catalog";
import { Compiler } from "./compiler";
import { correction } from "./corrections";
import { byId, offer } from "./dom";
import { showHeat, showRemarks } from "./editor/annotations";
import { assembly, llvm, mlir } from "./editor/languages";
import { PipelineEditor } from "./editor/pipeline";
import { SourceEditor } from "./editor/source";
import type { Notices } from "./notices";
import { CodePane, DevicePane, LlvmPane } from "./panes/code";
import { PassesPane } from "./panes/passes";
import { Tabs } from "./panes/tabs";
import { showOutcome, showProblems, showStatus } from "./problems";
import { argumentFault, RunForm } from "./run/form";
import { RunPane } from "./run/pane";
import { Runner } from "./run/runner";
import { hotLines } from "./run/timing";
import { bindControls } from "./state/bindings";
import { haveSameContent, toRequest } from "./state/draft";
import type { Store } from "./state/store";
import { recall, remember, wantsRemarks } from "./storage";
import type { CompileRequest, CompileResponse, Diagnostic, Emit, Info } from "./wire";

// As in narrow.css.
const ONE_COLUMN = "(max-width: 820px)";

export class Workbench {
  readonly source: SourceEditor;
  private readonly pipeline: PipelineEditor;
  private readonly form: RunForm;
  private readonly llvmPane: LlvmPane;
  private readonly passesPane = new PassesPane();
  private readonly runPane: RunPane;
  private readonly tabs: Tabs;
  private readonly compiler: Compiler;
  private readonly runner: Runner;
  private readonly catalog = new Catalog({
    info: (info) => this.learn(info),
    passes: (passes) => this.pipeline.learn(passes),
    dialects: (dialects) => this.source.learn(dialects),
  });
  /** The reply whose diagnostics and remarks are on show. */
  private reported: CompileResponse | null = null;

  constructor(
    private readonly store: Store,
    private readonly notices: Notices,
  ) {
    const render = () => this.render();
    bindControls(store);
    this.source = new SourceEditor(store, () => this.llvmPane.followSource());
    this.pipeline = new PipelineEditor(store, (index) => this.showPass(index));
    this.form = new RunForm(store, () => this.run());
    this.runner = new Runner(notices, render);
    this.runPane = new RunPane(this.runner, (place) => this.source.goTo(place));
    this.llvmPane = new LlvmPane(this.source.view);
    this.tabs = new Tabs(store, [
      this.llvmPane,
      this.passesPane,
      new CodePane("mlir", "MLIR", mlir),
      new CodePane("optimized", "Optimised", llvm),
      new CodePane("assembly", "Assembly", assembly),
      new DevicePane(),
      this.runPane,
    ]);
    this.compiler = new Compiler(store, this.tabs, notices, () => this.compiled());
    notices.onChange = render;
    this.setUpRemarks();
    byId("back").onclick = () => this.source.open(store.displaced!);
  }

  /** Until this is called, nothing is compiled. */
  start(): void {
    let tab = this.store.draft.tab;
    this.store.watch((draft, change) => {
      if (change === "open") {
        this.runner.forget();
        for (const pane of this.tabs.panes) pane.clear?.();
        showRemarks(this.source.view, []);
      }
      if (change !== "adjust") {
        this.notices.clear("action", "link");
        this.runner.dismiss();
      }
      this.compiler.follow({ isTyping: change === "edit" && draft.tab === tab });
      tab = draft.tab;
      this.render();
    });
  }

  /** The request for what the open tab shows. Null if it cannot be made, and the page then says why. */
  async shown({ forLink = false } = {}): Promise<CompileRequest | null> {
    if (this.store.draft.tab !== "run") return toRequest(this.store.draft);
    if (!(await this.compiler.catchUp())) return null;
    const request = toRequest({ ...this.store.draft, tab: "run" });
    // Of a text that cannot be parsed, the form shows the last signature, which may no longer be the entry's.
    if (!this.compiler.last?.response.signatures && !forLink) return { ...request, emit: [], execute: {} };
    const execute = this.form.read({ forLink });
    return execute && { ...request, emit: [], execute };
  }

  run(): void {
    this.store.adjust({ tab: "run" });
    byId(matchMedia(ONE_COLUMN).matches ? "run-buttons" : "run-form").scrollIntoView({ block: "start" });
    void this.runner.run(async () => {
      const request = await this.shown();
      return request && { request, draft: this.store.draft, signature: this.form.signature };
    });
  }

  /** One more output of the draft as it is. Null if it failed, which a notice explains, or if the text has changed. */
  async fetchOutput(kind: Emit, changes: Partial<CompileRequest> = {}): Promise<CompileResponse | null> {
    const request = { ...toRequest(this.store.draft), emit: [kind], ...changes };
    const response = await this.notices.insist("action", () => compile(request));
    if (request.ir !== this.store.draft.ir) return null;
    if (response.status === "ok") return response;
    const detail = response.diagnostics.find(({ severity }) => severity === "error")?.message;
    this.notices.show("action", { headline: "That could not be made:", detail });
    return null;
  }

  private compiled(): void {
    const { phase, last } = this.compiler;
    if (phase === "done" && last) {
      if (last.response.signatures) this.form.offer(last.response.signatures);
      void this.catalog.complete();
    }
    this.render();
  }

  private render(): void {
    const { draft, displaced } = this.store;
    const { phase, last } = this.compiler;
    const run = this.runner.last && haveSameContent(this.runner.last.draft, draft) ? this.runner.last : null;
    // A run knows more than a compile, such as its faults and its threads.
    const response = run && (draft.tab === "run" || last?.response.status === "ok") ? run.response : last?.response;

    byId("filename").textContent = draft.filename;
    byId("back").hidden = !displaced;
    this.runPane.render(run !== null);
    this.form.blame(run?.response.diagnostics.map(argumentFault).find(Boolean));
    this.tabs.render({ isRefused: phase === "refused" });
    showHeat(this.source.view, hotLines(run?.timing));
    if (phase !== "done") this.llvmPane.unlink();
    if (phase === "done" && response && response !== this.reported) this.report(response);

    if (this.notices.isWaiting) showStatus("warning", "Waiting");
    else if (this.runner.isBusy) showStatus("busy", this.runner.phase === "running" ? "Running" : "Measuring");
    else if (phase === "busy") showStatus("busy", "Compiling");
    else if (phase === "refused") showStatus("error", "Not compiled");
    else if (draft.tab === "run" && this.runner.phase === "refused") showStatus("error", "Not run");
    else if (response) showOutcome(response);
  }

  private report(response: CompileResponse): void {
    this.reported = response;
    // While a line is half typed nothing is chosen or remarked, and the last stays so that the page keeps still.
    if (response.pipeline !== null) this.pipeline.showChoice(response.pipeline);
    if (response.remarks || !wantsRemarks()) showRemarks(this.source.view, response.remarks ?? []);
    const diagnostics = response.diagnostics.filter((diagnostic) => !argumentFault(diagnostic));
    this.source.underline(diagnostics);
    showProblems(diagnostics, { goTo: (place) => this.source.goTo(place), fixFor: (each) => this.fixFor(each) });
    // An old name in the pipeline has no line, and a text that does not parse cannot be rewritten.
    const isOld = diagnostics.some(({ code, line }) => code === "legacy_syntax" && line !== null);
    byId("upgrade").hidden = !(isOld && this.compiler.last?.response.signatures);
  }

  private fixFor(diagnostic: Diagnostic): (() => void) | null {
    const apply = () => {
      const part = correction(diagnostic, this.store.draft);
      if (part) this.store.edit(part);
    };
    return correction(diagnostic, this.store.draft) && apply;
  }

  private setUpRemarks(): void {
    const choice = byId<HTMLSelectElement>("remarks");
    choice.value = recall("remarks");
    choice.onchange = () => {
      remember("remarks", choice.value);
      this.reported = null;
      this.compiler.follow();
      this.render();
    };
  }

  private learn({ targets, devices, limits, version, mlir_version, llvm_version }: Info): void {
    for (const triple of targets) offer(byId("triple"), triple);
    this.form.learn(devices, limits);
    byId("versions").textContent = `Lowerdeck ${version} · MLIR ${mlir_version} · LLVM ${llvm_version}`;
  }

  private showPass(index: number): void {
    this.store.adjust({ tab: "passes" });
    this.passesPane.select(index + 1);
    byId("output").scrollIntoView({ block: "nearest" });
  }
}

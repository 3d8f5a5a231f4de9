// Holds the editors and the panes together: what they say becomes a request, and its reply goes back to them.

import { compile, get, Latest } from "./api";
import { byId } from "./dom";
import { assembly, llvm, mlir } from "./editor/languages";
import { PipelineEditor } from "./editor/pipeline";
import { SourceEditor } from "./editor/source";
import { toJson } from "./json";
import { Notice } from "./notice";
import { TargetOptions } from "./options";
import { CodePane, DevicePane, LlvmPane } from "./panes/code";
import { PassesPane } from "./panes/passes";
import { Tabs } from "./panes/tabs";
import { pipelineText, readable } from "./pipelines";
import { showOutcome, showProblems, showStatus } from "./problems";
import { RunForm } from "./run/form";
import { RunPane } from "./run/pane";
import { remember } from "./storage";
import type { CompileRequest, CompileResponse, DialectInfo, Info, PassInfo } from "./wire";

const TYPING_PAUSE_MS = 250;
const DEFAULT_FILENAME = "input.mlir";

export class Workbench {
  readonly notice = new Notice(() => this.refresh());
  private readonly source: SourceEditor;
  private readonly llvmPane: LlvmPane;
  private readonly tabs: Tabs;
  private readonly passesPane = new PassesPane();
  private readonly runPane = new RunPane();
  private readonly form = new RunForm(
    () => this.argumentsEdited(),
    () => this.run(),
  );
  private readonly pipeline = new PipelineEditor(
    () => this.edited(TYPING_PAUSE_MS),
    (index) => this.showPass(index),
  );
  private readonly target = new TargetOptions(() => this.edited());
  private readonly unregistered = byId<HTMLInputElement>("unregistered");
  private readonly compiles = new Latest();
  private readonly runs = new Latest();
  private filename = DEFAULT_FILENAME;
  private timer?: number;
  /** Whether the form is made from the text as it is now. */
  private hasSignatures = false;
  /** The last run, while it is of the text as it is now. */
  private lastRun: CompileResponse | null = null;
  private knowsServer = false;

  constructor(
    text: string,
    private readonly onEdit: () => void,
  ) {
    this.source = new SourceEditor(
      text,
      () => this.edited(TYPING_PAUSE_MS),
      () => this.llvmPane.followSource(),
    );
    this.llvmPane = new LlvmPane(this.source.view);
    this.tabs = new Tabs(
      [
        this.llvmPane,
        this.passesPane,
        new CodePane("mlir", "MLIR", ["mlir"], mlir),
        new CodePane("optimized", "Optimised", ["optimized_llvm_ir"], llvm),
        new CodePane("assembly", "Assembly", ["assembly"], assembly),
        new DevicePane(),
        this.runPane,
      ],
      () => this.schedule(),
    );
    this.unregistered.onchange = () => this.edited();
    byId("upgrade").onclick = () => this.upgrade();
  }

  /** Show a request, on the tab that it asks for if it does. It is not run. */
  load(request: CompileRequest): void {
    if (request.ir !== this.source.text) this.source.text = request.ir;
    this.pipeline.text = pipelineText(request.pipeline);
    this.target.load(request.target ?? {});
    this.form.load(request.execute ?? {});
    this.unregistered.checked = request.allow_unregistered_dialects ?? false;
    byId("filename").textContent = this.filename = request.filename ?? DEFAULT_FILENAME;
    this.runPane.clear();
    const pane = request.execute ? this.runPane : this.tabs.panes.find(({ emit }) => emit[0] === request.emit?.[0]);
    if (pane) this.tabs.select(pane);
    this.edited();
  }

  /** The request for what the open tab shows, for use elsewhere. Null if the form cannot be read. */
  async shown(): Promise<CompileRequest | null> {
    if (this.tabs.active !== this.runPane) return this.request();
    if (!this.hasSignatures) await this.refresh();
    const execute = this.form.read();
    return execute && { ...this.request(), emit: [], execute };
  }

  async run(): Promise<void> {
    this.tabs.select(this.runPane);
    byId("output").scrollIntoView({ block: "nearest" });
    const signal = this.runs.start();
    const request = await this.shown();
    if (!request?.execute || signal.aborted) return;
    const { signature } = this.form;
    this.cancelCompile();
    this.notice.clear();
    this.runPane.clear("Running…");
    this.tabs.markOutdated(this.runPane, false);
    showStatus("busy", "Running");
    try {
      const response = await compile({ ...request, cache: false }, signal);
      if (signal.aborted) return;
      this.runPane.report(response, request.execute, signature);
      this.lastRun = response;
      this.report(response);
    } catch (error) {
      if (signal.aborted) return;
      this.runPane.clear();
      showStatus("error", "Not run");
      this.notice.explain(error, () => this.run());
    }
  }

  private request(): CompileRequest {
    const { text: pipeline } = this.pipeline;
    return {
      ir: this.source.text,
      filename: this.filename === DEFAULT_FILENAME ? undefined : this.filename,
      pipeline: pipeline === "auto" ? undefined : pipeline,
      emit: [this.tabs.active.emit[0]],
      target: this.target.read({ forRun: this.tabs.active === this.runPane }),
      allow_unregistered_dialects: this.unregistered.checked || undefined,
    };
  }

  private edited(pause = 0): void {
    this.hasSignatures = false;
    this.forgetRun();
    this.schedule(pause);
  }

  private argumentsEdited(): void {
    this.forgetRun();
    this.schedule(TYPING_PAUSE_MS);
  }

  private forgetRun(): void {
    this.runs.cancel();
    this.lastRun = null;
    this.tabs.markOutdated(this.runPane, this.runPane.outdate());
    this.onEdit();
  }

  /** A reply on its way is abandoned now, not when the next request goes: its lines may no longer be these. */
  private schedule(pause = 0): void {
    this.cancelCompile();
    this.llvmPane.unlink();
    showStatus("busy", "Compiling");
    this.timer = setTimeout(() => this.refresh(), pause);
  }

  private cancelCompile(): void {
    clearTimeout(this.timer);
    this.compiles.cancel();
  }

  private async refresh(): Promise<void> {
    clearTimeout(this.timer);
    const signal = this.compiles.start();
    const pane = this.tabs.active;
    const request = this.request();
    const target = this.target.read({ forRun: false });
    remember("draft", toJson({ ...request, target, execute: pane === this.runPane ? {} : undefined }));
    try {
      const response = await compile({ ...request, emit: [...pane.emit, "signatures"] }, signal);
      const isCurrent = !signal.aborted && (await pane.show(response, request, signal));
      if (signal.aborted) return;
      this.tabs.markOutdated(pane, !isCurrent);
      if (response.signatures) this.form.offer(response.signatures);
      this.hasSignatures = true;
      this.report(this.lastRun && (pane === this.runPane || response.status === "ok") ? this.lastRun : response);
      this.notice.resolve();
      await this.learnServer();
    } catch (error) {
      if (signal.aborted) return;
      showStatus("error", "Not compiled");
      if (pane !== this.runPane) this.tabs.markOutdated(pane, pane.text !== "");
      this.notice.explain(error, () => this.refresh(), { byItself: true });
    }
  }

  private report(response: CompileResponse): void {
    showOutcome(response);
    // While a line is half typed nothing is chosen, and the last choice stays so that the page keeps still.
    if (response.pipeline !== null) this.pipeline.showChoice(response.pipeline);
    this.source.underline(response.diagnostics);
    showProblems(response.diagnostics, {
      goTo: (place) => this.source.goTo(place),
      applyPipeline: (pipeline) => this.pipeline.edit(readable(pipeline)),
    });
  }

  /** After the first reply, by when a key has been entered if one is needed. */
  private async learnServer(): Promise<void> {
    if (this.knowsServer) return;
    const [info, passes, dialects] = await Promise.all([
      get<Info>("v1/info"),
      get<PassInfo[]>("v1/passes"),
      get<DialectInfo[]>("v1/dialects"),
    ]);
    this.knowsServer = true;
    this.target.learn(info.targets);
    this.form.learn(info.devices);
    this.pipeline.learn(passes);
    this.source.learn(dialects);
    const { version, mlir_version, llvm_version } = info;
    byId("versions").textContent = `Lowerdeck ${version} · MLIR ${mlir_version} · LLVM ${llvm_version}`;
  }

  private showPass(index: number): void {
    this.tabs.select(this.passesPane);
    this.passesPane.select(index + 1);
    byId("output").scrollIntoView({ block: "nearest" });
  }

  private async upgrade(): Promise<void> {
    const request: CompileRequest = { ...this.request(), pipeline: "", emit: ["upgraded"] };
    try {
      const response = await compile(request);
      if (request.ir !== this.source.text) return;
      if (!response.upgraded) return this.report(response);
      this.source.text = response.upgraded;
      this.source.view.focus();
    } catch (error) {
      this.notice.explain(error, () => this.upgrade());
    }
  }
}

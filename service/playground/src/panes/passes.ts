// The IR after each pass, as a diff against the IR before it.

import { byId, element, fill, indexAfterKey, milliseconds } from "../dom";
import { markLines, revealLine } from "../editor/base";
import { mlir } from "../editor/languages";
import { Viewer } from "../editor/viewer";
import { withoutPasses } from "../pipelines";
import type { CompileRequest, CompileResponse, TraceStep } from "../wire";
import { NOTHING_YET } from "./code";
import { diffLines, linesOf } from "./diff";
import type { Pane, Send } from "./tabs";

export class PassesPane implements Pane {
  readonly name = "passes";
  readonly label = "Passes";
  readonly panel = byId("pane-passes");
  isOutdated = false;
  private readonly list = byId("steps");
  private readonly summary = element("p", { id: "step-summary" });
  private readonly viewer: Viewer;
  private readonly showDiff = byId<HTMLInputElement>("show-diff");
  private readonly ignoreNumbers = byId<HTMLInputElement>("ignore-numbers");
  /** The first is the input. */
  private steps: TraceStep[] = [];
  private wanted = 1;
  private mustReveal = true;

  constructor() {
    byId("step").append(this.summary);
    this.viewer = new Viewer(byId("step"), "IR after the pass", mlir);
    this.showDiff.onchange = this.ignoreNumbers.onchange = () => this.renderStep();
    this.list.onkeydown = (event) => {
      const index = indexAfterKey(event, this.index, this.steps.length);
      if (index !== undefined) this.select(index);
    };
  }

  get text(): string {
    return this.steps[this.index]?.mlir ?? "";
  }

  get isEmpty(): boolean {
    return !this.steps.length;
  }

  private get index(): number {
    return Math.min(this.wanted, this.steps.length - 1);
  }

  async show({ trace, pipeline }: CompileResponse, request: CompileRequest, send: Send): Promise<void> {
    // The first diff needs the input as the printer spells it, not as it was typed.
    const parsing: CompileRequest = { ...request, pipeline: withoutPasses(pipeline ?? ""), emit: ["mlir"] };
    const input = trace && (await send(parsing)).mlir;
    this.isOutdated = !input && !this.isEmpty;
    if (!trace || !input) {
      if (this.isEmpty) this.viewer.explain(NOTHING_YET);
      return;
    }
    this.steps = [{ pass: "input", mlir: input, ms: 0 }, ...trace];
    const slowest = Math.max(...this.steps.map(({ ms }) => ms));
    fill(this.list, ...this.steps.map((step, index) => this.item(step, index, slowest)));
    this.renderStep();
  }

  clear(): void {
    this.steps = [];
    this.isOutdated = false;
    for (const part of [this.list, this.summary]) fill(part);
    this.viewer.show("");
  }

  /** 0 is the input, and 1 the first pass. */
  select(index: number): void {
    this.wanted = index;
    this.mustReveal = true;
    this.renderStep();
  }

  private item(step: TraceStep, index: number, slowest: number): HTMLElement {
    const isIdle = step.mlir === this.steps[index - 1]?.mlir;
    const size = isIdle ? "no change" : `${linesOf(step.mlir).length} lines`;
    const item = element(
      "li",
      { id: `step-${index}`, role: "option", className: isIdle ? "idle" : "", onclick: () => this.select(index) },
      element("code", {}, step.pass),
      element("span", {}, size),
      index > 0 && element("span", { className: "time" }, milliseconds(step.ms)),
    );
    item.style.setProperty("--share", String(step.ms / slowest || 0));
    return item;
  }

  private renderStep(): void {
    const [before, step] = [this.steps[this.index - 1], this.steps[this.index]];
    if (!step) return;
    [...this.list.children].forEach((item, index) => (item.ariaSelected = String(index === this.index)));
    this.list.setAttribute("aria-activedescendant", `step-${this.index}`);
    if (this.list.matches(":focus")) this.list.children[this.index]?.scrollIntoView({ block: "nearest" });
    this.ignoreNumbers.disabled = !this.showDiff.checked;

    const wantsDiff = before && this.showDiff.checked;
    const diff = wantsDiff && diffLines(before.mlir, step.mlir, this.ignoreNumbers.checked);
    const lines = diff || linesOf(step.mlir).map((text) => ({ text, change: null }));
    let number = 0;
    const labels = lines.map(({ change }) => (change === "removed" ? "" : String(++number)));
    this.viewer.show(lines.map(({ text }) => text).join("\n"), labels);
    const changes = lines.flatMap(({ change }, index): [number, string][] => (change ? [[index + 1, change]] : []));
    markLines(this.viewer.view, changes);
    if (this.mustReveal) revealLine(this.viewer.view, changes[0]?.[0] ?? 1);
    this.mustReveal = false;

    const added = changes.filter(([, change]) => change === "added").length;
    const quiet = step.mlir === before?.mlir ? "no change" : diff ? "only numbers differ" : "too many changes to diff";
    fill(
      this.summary,
      ...(before ? ["After", element("code", {}, step.pass)] : ["The input, parsed and printed"]),
      element("span", { className: "spacer" }),
      changes.length > 0 && element("ins", {}, `+${added}`),
      changes.length > 0 && element("del", {}, `−${changes.length - added}`),
      wantsDiff && !changes.length && quiet,
    );
  }
}

// The Run tab: what a run printed, returned and left in its arguments.

import { byId, element, fill, milliseconds } from "../dom";
import { toJson } from "../json";
import type { Pane } from "../panes/tabs";
import { STATUS_NAMES } from "../problems";
import type { CompileResponse, ExecuteOptions, Execution, Signature, Value } from "../wire";
import { parameterName } from "./form";
import { showValue } from "./tables";

export class RunPane implements Pane {
  readonly name = "run";
  readonly label = "Run";
  /** Typing compiles the program here too, to find its errors, but never runs it. */
  readonly emit: Pane["emit"] = ["llvm_ir"];
  readonly panel = byId("pane-run");
  private readonly outcome = byId("outcome");
  private execution: Execution | null = null;
  private isOutdated = false;
  private hasOutcome = false;

  constructor() {
    this.clear();
  }

  get text(): string {
    const { stdout = "", results = [], args = [] } = this.execution ?? {};
    return stdout + (results.length || args.length ? `${toJson({ results, args })}\n` : "");
  }

  show(): boolean {
    return !this.isOutdated;
  }

  /** The program or its arguments changed. Returns whether an outcome is still on show. */
  outdate(): boolean {
    if (!this.hasOutcome) this.clear();
    return (this.isOutdated = this.hasOutcome);
  }

  clear(message = "Press Run, or Ctrl+Enter anywhere on the page."): void {
    this.execution = null;
    this.hasOutcome = this.isOutdated = false;
    fill(this.outcome, element("p", { className: "empty" }, message));
  }

  report(response: CompileResponse, options: ExecuteOptions, { parameters, results: types }: Signature): void {
    const { status, execution, diagnostics, timings_ms } = response;
    const { stdout = "", stderr = "", results = [], args = [], device, truncated, kernel_ms } = execution ?? {};
    this.execution = execution;
    this.hasOutcome = true;
    this.isOutdated = false;
    const facts = [
      timings_ms.run !== undefined && device && `${milliseconds(timings_ms.run)} on ${device}`,
      typeof kernel_ms === "number" && `${milliseconds(kernel_ms)} in kernels`,
    ];
    const errors = diagnostics.filter(({ severity }) => severity === "error").map(({ rendered }) => rendered);
    const returned = results.map((value, index) => figure(`#${index}`, types[index] ?? "", value));
    const memrefs = args.flatMap((value, index) => {
      const { name = null, type = "" } = parameters[index] ?? {};
      const isMutable = type.startsWith("memref") || (Array.isArray(value) && !/^(vector|complex)/.test(type));
      return isMutable && value !== null ? figure(parameterName(name, index), type, value, options.args?.[index]) : [];
    });
    const isSilent = status === "ok" && !stdout && !stderr && !returned.length && !memrefs.length;
    fill(
      this.outcome,
      element(
        "p",
        { className: "verdict" },
        element("span", { className: `badge ${status === "ok" ? "ok" : "error"}` }, STATUS_NAMES[status]),
        facts.filter(Boolean).join(" · "),
      ),
      errors.length > 0 && element("pre", { className: "failure" }, errors.join("\n")),
      stdout && section("Output", element("pre", { id: "stdout" }, stdout)),
      stderr && section("Standard error", element("pre", {}, stderr)),
      truncated && element("p", { className: "muted" }, "Output past the server's limit was dropped."),
      returned.length > 0 && section("Results", ...returned),
      memrefs.length > 0 && section("Arguments after the run", ...memrefs),
      isSilent && element("p", { className: "muted" }, "The function printed nothing and has no results."),
    );
  }
}

function section(title: string, ...content: HTMLElement[]): HTMLElement {
  return element("section", { ariaLabel: title }, element("h3", {}, title), ...content);
}

function figure(name: string, type: string, value: Value, before?: Value): HTMLElement {
  const caption = element("figcaption", {}, element("code", {}, name), element("code", { className: "type" }, type));
  return element("figure", {}, caption, showValue(value, type, before));
}

// The Run tab: what a run printed, returned and left in its arguments, and how long it took.

import { byId, element, fill, milliseconds } from "../dom";
import { toJson } from "../json";
import type { Pane } from "../panes/tabs";
import { statusName } from "../problems";
import { recall, remember } from "../storage";
import type { Place } from "../wire";
import { showFigure } from "./figures";
import { argumentFault, parameterName } from "./form";
import { showComparison, showTiming } from "./measures";
import type { Run, Runner } from "./runner";

const WITHOUT_RUN = {
  idle: "Press Run, or Ctrl+Enter anywhere on the page.",
  running: "Running…",
  measuring: "",
  stopped: "Stopped.",
  refused: "The server did not run it.",
};

export class RunPane implements Pane {
  readonly name = "run";
  readonly label = "Run";
  readonly panel = byId("pane-run");
  isOutdated = false;
  /** What each part was last made from. */
  private readonly sources = new Map<string, unknown[]>();

  constructor(
    private readonly runner: Runner,
    private readonly goTo: (place: Place) => void,
  ) {
    const measure = byId<HTMLInputElement>("measure");
    measure.checked = recall("measure") !== "off";
    measure.onchange = () => remember("measure", measure.checked ? "" : "off");
    byId("stop").onclick = () => runner.stop();
  }

  get isEmpty(): boolean {
    const { stdout = "", results = [], args = [] } = this.runner.last?.response.execution ?? {};
    return !stdout && !results.length && !args.length;
  }

  get text(): string {
    const { stdout = "", results = [], args = [] } = this.runner.last?.response.execution ?? {};
    return stdout + (results.length || args.length ? `${toJson({ results, args })}\n` : "");
  }

  /** `isCurrent`: the last run is of the draft as it is now. */
  render(isCurrent: boolean): void {
    const { last: run, pinned, phase, isBusy } = this.runner;
    const rival = run?.timing && run !== pinned ? run : null;
    this.isOutdated = run !== null && !isCurrent;
    byId<HTMLButtonElement>("stop").disabled = !isBusy;
    this.update("verdict", [run, pinned, phase], () =>
      run ? this.verdict(run) : [element("p", { className: "empty" }, WITHOUT_RUN[phase])],
    );
    this.update("comparison", [pinned, rival, pinned?.timing, rival?.timing], () =>
      pinned ? showComparison(pinned, rival, () => this.runner.pin(null)) : [],
    );
    this.update("timing", [run?.timing], () => (run ? showTiming(run, this.goTo) : []));
    this.update("values", [run], () => (run ? values(run) : []));
  }

  private update(id: string, sources: unknown[], make: () => (HTMLElement | false | "")[]): void {
    if (this.sources.get(id)?.every((source, index) => source === sources[index])) return;
    this.sources.set(id, sources);
    fill(byId(id), ...make());
  }

  private verdict(run: Run): HTMLElement[] {
    const { status, execution } = run.response;
    const facts = [
      execution && `on ${execution.device}`,
      typeof execution?.kernel_ms === "number" && `${milliseconds(execution.kernel_ms)} in kernels`,
      this.runner.phase === "measuring" && "measuring…",
    ];
    const pin = {
      className: "small",
      title: "Keep this run, to compare the next with",
      onclick: () => this.runner.pin(run),
    };
    return [
      element(
        "p",
        { className: "verdict" },
        element("span", { className: `badge ${status === "ok" ? "ok" : "error"}` }, statusName(run.response)),
        facts.filter(Boolean).join(" · "),
        element("span", { className: "spacer" }),
        run.timing && run !== this.runner.pinned && element("button", pin, "Pin"),
      ),
    ];
  }
}

function values({ request, response, signature }: Run): (HTMLElement | false | "")[] {
  const { stdout = "", stderr = "", results = [], args = [], truncated = false } = response.execution ?? {};
  const errors = response.diagnostics.filter((each) => each.severity === "error" && !argumentFault(each));
  const returned = results.map((value, index) => showFigure(`#${index}`, signature.results[index] ?? "", value));
  const memrefs = args.flatMap((value, index) => {
    const { name = null, type = "" } = signature.parameters[index] ?? {};
    const isMutable = type.startsWith("memref") || (Array.isArray(value) && !/^(vector|complex)/.test(type));
    if (!isMutable || value === null) return [];
    return showFigure(parameterName(name, index), type, value, request.execute?.args?.[index]);
  });
  const isSilent = response.status === "ok" && !stdout && !stderr && !returned.length && !memrefs.length;
  return [
    errors.length > 0 && element("pre", { className: "failure" }, errors.map(({ rendered }) => rendered).join("\n")),
    stdout && section("Output", element("pre", { id: "stdout" }, stdout)),
    stderr && section("Standard error", element("pre", {}, stderr)),
    truncated && element("p", { className: "muted" }, "Output past the server's limit was dropped."),
    returned.length > 0 && section("Results", ...returned),
    memrefs.length > 0 && section("Arguments after the run", ...memrefs),
    isSilent && element("p", { className: "muted" }, "The function printed nothing and has no results."),
  ];
}

function section(title: string, ...content: HTMLElement[]): HTMLElement {
  return element("section", { ariaLabel: title }, element("h3", {}, title), ...content);
}

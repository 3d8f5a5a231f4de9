// The list of diagnostics under the editor, and the status line.

import { byId, counted, element, fill, milliseconds } from "./dom";
import type { CompileResponse, Diagnostic, Place, Status } from "./wire";

export interface ProblemActions {
  goTo(place: Place): void;
  /** What follows its hint, if anything can. */
  fixFor(diagnostic: Diagnostic): (() => void) | null;
}

const STATUS_NAMES: Record<Status, string> = {
  ok: "OK",
  compile_error: "Compile error",
  runtime_error: "Runtime error",
  timeout: "Timed out",
  limit_exceeded: "Limit exceeded",
  internal_error: "Internal error",
};

export function statusName({ status, diagnostics }: CompileResponse): string {
  return diagnostics.some(({ code }) => code === "bad_argument") ? "Bad argument" : STATUS_NAMES[status];
}

export function showProblems(diagnostics: Diagnostic[], actions: ProblemActions): void {
  const list = byId("problems");
  const errors = diagnostics.filter(({ severity }) => severity === "error");
  fill(list, ...[...new Set([...errors, ...diagnostics])].map((diagnostic) => problem(diagnostic, actions)));
  list.hidden = !diagnostics.length;
}

function problem(diagnostic: Diagnostic, actions: ProblemActions): HTMLElement {
  const { severity, code, message, hint, notes } = diagnostic;
  const link = (place: Place) =>
    place.line !== null &&
    element(
      "button",
      { className: "link", title: "Go to this place", onclick: () => actions.goTo(place) },
      `${place.line}:${place.column ?? 1}`,
    );
  const line = (label: string, text: string, place?: Place) =>
    element("p", {}, element("span", { className: "label" }, label), place && link(place), element("span", {}, text));
  const headline = line(severity, message, diagnostic);
  headline.append(element("code", {}, code));
  const advice = hint ? line("hint", hint) : null;
  const onclick = actions.fixFor(diagnostic);
  if (onclick) advice?.append(element("button", { className: "small accent", onclick }, "Apply"));
  return element("li", { className: severity }, headline, ...notes.map((n) => line("note", n.message, n)), advice);
}

export function showStatus(state: "busy" | "ok" | "warning" | "error", text: string): void {
  const status = byId("status");
  status.dataset.state = state;
  status.textContent = text;
  if (state !== "busy") byId("timings").textContent = "";
}

export function showOutcome(response: CompileResponse): void {
  const { status, diagnostics, timings_ms, cached } = response;
  const warnings = diagnostics.filter(({ severity }) => severity === "warning").length;
  const state = status !== "ok" ? "error" : warnings ? "warning" : "ok";
  showStatus(state, statusName(response) + (warnings ? `, ${counted(warnings, "warning")}` : ""));
  const stages = Object.entries(timings_ms).map(([stage, ms]) => `${stage} ${milliseconds(ms)}`);
  byId("timings").textContent = [...stages, ...(cached ? ["cached"] : [])].join(" · ");
}

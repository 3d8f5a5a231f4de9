// A run's time and its hottest lines, and the same beside a pinned run's.

import { counted, element, milliseconds, percent } from "../dom";
import { toJson } from "../json";
import { agreement } from "../values/comparing";
import type { Place } from "../wire";
import type { Run } from "./runner";
import { hotLines, quartiles, speedVerdict, type Timing } from "./timing";

const MOST_HOT_LINES = 4;

function time(timing: Timing): HTMLElement {
  const [lower, median, upper] = quartiles(timing).map(milliseconds);
  const calls = timing.times_ms.length;
  const method = calls > 1 ? `median of ${counted(calls, "call")}; half took ${lower} to ${upper}` : "one call";
  return element(
    "p",
    { className: "time" },
    element("strong", {}, median),
    element("span", { className: "muted" }, method),
  );
}

export function showTiming({ timing, draft }: Run, goTo: (place: Place) => void): HTMLElement[] {
  if (!timing?.times_ms.length) return [];
  const source = draft.ir.split("\n");
  const lines = hotLines(timing)
    .slice(0, MOST_HOT_LINES)
    .map(({ line, share }) => {
      const text = source[line - 1] ?? "";
      const onclick = () => goTo({ line, column: text.search(/\S|$/) + 1 });
      const link = element("button", { className: "link", title: "Go to this line", onclick }, `line ${line}`);
      const item = element("li", {}, element("span", {}, percent(share)), link, element("code", {}, text.trim()));
      item.style.setProperty("--share", String(share));
      return item;
    });
  return [
    time(timing),
    ...(lines.length ? [element("ol", { className: "hot", ariaLabel: "Hottest lines" }, ...lines)] : []),
  ];
}

function settings({ request: { target, execute }, draft }: Run): string {
  const math = target?.math && `${target.math} math`;
  return [`O${draft.level}`, math, target?.cpu, target?.features, execute?.device, draft.checks && "checks"]
    .filter(Boolean)
    .join(", ");
}

/** `run` is null until there is another to compare with. */
export function showComparison(pinned: Run, run: Run | null, onUnpin: () => void): HTMLElement[] {
  const runs = run ? [pinned, run] : [pinned];
  const row = (name: string, cell: (each: Run) => Node | string) =>
    element("tr", {}, element("th", { scope: "row" }, name), ...runs.map((each) => element("td", {}, cell(each))));
  const heads = ["Pinned", "This run"].slice(0, runs.length).map((name) => element("th", { scope: "col" }, name));
  const edited = ({ draft }: Run) => (draft.ir === pinned.draft.ir ? "" : ", another text");
  const table = element(
    "table",
    { className: "comparison" },
    element("tr", {}, element("th"), ...heads),
    row("Entry", (each) => `@${each.signature.name}${edited(each)}`),
    row("Pipeline", ({ draft }) => element("code", {}, draft.pipeline || "no passes")),
    row("Target", settings),
    row("Time", ({ timing }) => (timing ? time(timing) : "")),
  );
  const advice = element("span", { className: "muted" }, "Change the pipeline, the target or the text, and run again.");
  const unpin = element("button", { className: "small quiet", onclick: onUnpin }, "Unpin");
  const summary = run ? verdicts(pinned, run) : [advice];
  return [table, element("p", { className: "row" }, ...summary, element("span", { className: "spacer" }), unpin)];
}

function verdicts(pinned: Run, run: Run): HTMLElement[] {
  const badge = (tone: string, text: string) => element("span", { className: `badge ${tone}` }, text);
  const { parameters, results } = run.signature;
  const types = [...results, ...parameters.map(({ type }) => type)];
  const { level, text } = agreement(pinned.response.execution!, run.response.execution!, types);
  const inputs = ({ request: { execute } }: Run) => toJson([execute?.args, execute?.workgroups]);
  return [
    badge("remark", speedVerdict(run.timing!, pinned.timing!)),
    level === "different" && inputs(run) !== inputs(pinned)
      ? badge("warning", "The arguments differ, and so do the results.")
      : badge(level === "different" ? "error" : "ok", text),
  ];
}

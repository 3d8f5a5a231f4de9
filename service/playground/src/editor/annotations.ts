// What the compiler and the profiler have to say, beside the source lines that it is about.

import { type EditorState, type Extension, RangeSet, StateEffect, StateField } from "@codemirror/state";
import { Decoration, EditorView, gutter, GutterMarker, WidgetType } from "@codemirror/view";
import { element, percent } from "../dom";
import { recall } from "../storage";
import type { ProfileLine, Remark } from "../wire";

/** Kinds that cost the program something. Their reason is worth a line of its own. */
const COSTLY = ["copied", "not_threaded"];

const spell = (kind: string) => kind.replaceAll("_", " ").replace("vectorized", "vectorised");
const tone = (kind: string) => (COSTLY.includes(kind) ? "warning" : kind.startsWith("not_") ? "plain" : "remark");

class Label extends GutterMarker {
  constructor(
    readonly remarks: Remark[],
    readonly isOpen: boolean,
  ) {
    super();
  }

  override toDOM(): HTMLElement {
    const kinds = [...new Set(this.remarks.map(({ kind }) => kind))];
    const rank = (kind: string) => ["warning", "remark", "plain"].indexOf(tone(kind));
    const [kind = ""] = kinds.sort((one, other) => rank(one) - rank(other));
    const title = this.remarks.map(({ message }) => message).join("\n");
    const text = element("span", {}, spell(kind) + (kinds.length > 1 ? " +" : ""));
    return element("span", { className: `remark-label ${tone(kind)}`, title }, text);
  }
}

class Explanation extends WidgetType {
  constructor(private readonly remarks: Remark[]) {
    super();
  }

  override eq(other: Explanation): boolean {
    return other.remarks === this.remarks;
  }

  toDOM(): HTMLElement {
    const paragraphs = this.remarks.map(({ kind, message, notes }) =>
      element(
        "p",
        { className: tone(kind) },
        element("strong", {}, spell(kind)),
        ` ${message}`,
        ...notes.map((note) => element("span", {}, (note.line ? `line ${note.line}: ` : "") + note.message)),
      ),
    );
    return element("div", { className: "explanation" }, ...paragraphs);
  }
}

const setLabels = StateEffect.define<RangeSet<Label>>();
const labels = StateField.define<RangeSet<Label>>({
  create: () => RangeSet.empty,
  update: (value, { effects, changes }) => effects.find((each) => each.is(setLabels))?.value ?? value.map(changes),
});

function explanations(state: EditorState) {
  const widgets = [];
  for (const cursor = state.field(labels).iter(); cursor.value; cursor.next()) {
    if (!cursor.value.isOpen) continue;
    const widget = Decoration.widget({ widget: new Explanation(cursor.value.remarks), block: true, side: 1 });
    widgets.push(widget.range(state.doc.lineAt(cursor.from).to));
  }
  return Decoration.set(widgets);
}

function toggle(view: EditorView, position: number): boolean {
  const all = view.state.field(labels);
  const { value, from } = all.iter(position);
  if (!value || from !== position) return false;
  const add = [new Label(value.remarks, !value.isOpen).range(from)];
  view.dispatch({ effects: setLabels.of(all.update({ add, filter: (_from, _to, label) => label !== value })) });
  return true;
}

/** In brief, what was merely not done is left out. */
export function showRemarks(view: EditorView, remarks: Remark[]): void {
  const { doc } = view.state;
  const byLine = new Map<number, Remark[]>();
  const isFull = recall("remarks") === "full";
  for (const remark of remarks.filter(({ kind }) => isFull || tone(kind) !== "plain")) {
    const line = Math.min(remark.line ?? 1, doc.lines);
    byLine.set(line, [...(byLine.get(line) ?? []), remark]);
  }
  const ranges = [...byLine].map(([line, here]) => {
    const isOpen = isFull || here.some(({ kind }) => COSTLY.includes(kind));
    return new Label(here, isOpen).range(doc.line(line).from);
  });
  view.dispatch({ effects: setLabels.of(RangeSet.of(ranges, true)) });
}

class Share extends GutterMarker {
  constructor(private readonly share: number) {
    super();
  }

  override toDOM(): HTMLElement {
    return element("span", { className: "heat-label", title: "Its share of the run's time" }, percent(this.share));
  }
}

const setHeat = StateEffect.define<ProfileLine[]>();
const heat = StateField.define<ProfileLine[]>({
  create: () => [],
  update: (value, { effects, docChanged }) =>
    effects.find((each) => each.is(setHeat))?.value ?? (docChanged ? [] : value),
});

function shading(state: EditorState) {
  const shade = (share: number) => Decoration.line({ class: `heat-${Math.ceil(4 * Math.sqrt(share))}` });
  const ranges = state.field(heat).map(({ line, share }) => shade(share).range(state.doc.line(line).from));
  return Decoration.set(ranges, true);
}

function shares({ state }: EditorView): RangeSet<GutterMarker> {
  const ranges = state.field(heat).map(({ line, share }) => new Share(share).range(state.doc.line(line).from));
  return RangeSet.of(ranges, true);
}

export function showHeat(view: EditorView, profile: ProfileLine[]): void {
  const lines = profile.filter(({ line }) => line >= 1 && line <= view.state.doc.lines);
  if (JSON.stringify(lines) !== JSON.stringify(view.state.field(heat))) view.dispatch({ effects: setHeat.of(lines) });
}

export const annotations: Extension = [
  labels,
  heat,
  EditorView.decorations.compute([labels, "doc"], explanations),
  EditorView.decorations.compute([heat], shading),
  gutter({ markers: shares }),
  gutter({
    markers: (view) => view.state.field(labels),
    domEventHandlers: { click: (view, line) => toggle(view, line.from) },
  }),
];

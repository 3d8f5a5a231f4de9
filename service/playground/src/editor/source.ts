// The MLIR editor.

import { acceptCompletion, autocompletion } from "@codemirror/autocomplete";
import type { Completion, CompletionContext, CompletionResult } from "@codemirror/autocomplete";
import {
  defaultKeymap,
  history,
  historyKeymap,
  indentWithTab,
  invertedEffects,
  isolateHistory,
} from "@codemirror/commands";
import { type IndentContext, indentOnInput, indentService } from "@codemirror/language";
import { lintKeymap, setDiagnostics } from "@codemirror/lint";
import { StateEffect, type Text } from "@codemirror/state";
import {
  EditorView,
  highlightActiveLineGutter,
  hoverTooltip,
  keymap,
  lineNumbers,
  placeholder,
  type Tooltip,
  type ViewUpdate,
} from "@codemirror/view";
import { byId, element } from "../dom";
import type { Draft } from "../state/draft";
import type { Store } from "../state/store";
import type { Diagnostic, DialectInfo, Place } from "../wire";
import { annotations } from "./annotations";
import { basics, codePage, completions, replaceText } from "./base";
import { mlir } from "./languages";

const TOKEN = /^(?:"(?:[^"\\]|\\.)*"|[%@^#!]?[\w.$]+|.)/u;
// A diagnostic about an op points at its results; the underline goes on to its name.
const RESULTS = /^%[^=(){}]*=\s*(?="?\w+\.)/;
const OP_NAME = /(?<![%@^#!\w.$])[a-zA-Z_][\w.$]*/g;

/** It goes with the text of another draft, so that undo brings back the settings too. */
const openDraft = StateEffect.define<Draft>();

export class SourceEditor {
  readonly view: EditorView;
  private ops: Completion[] = [];

  constructor(
    private readonly store: Store,
    onSelect: () => void,
  ) {
    this.view = new EditorView({
      doc: store.draft.ir,
      parent: byId("source"),
      extensions: [
        basics("MLIR source"),
        codePage,
        mlir,
        lineNumbers(),
        highlightActiveLineGutter(),
        annotations,
        history(),
        invertedEffects.of(({ effects }) =>
          effects.some((each) => each.is(openDraft)) ? [openDraft.of(store.draft)] : [],
        ),
        indentService.of(indentation),
        indentOnInput(),
        placeholder("Type or paste MLIR, or drop a file here."),
        autocompletion({ override: [(context) => this.complete(context)], icons: false }),
        hoverTooltip((view, position) => this.describe(view.state.doc, position)),
        keymap.of([{ key: "Tab", run: acceptCompletion }, indentWithTab]),
        keymap.of([...defaultKeymap, ...historyKeymap, ...lintKeymap]),
        EditorView.updateListener.of((update) => {
          this.tellStore(update);
          if (update.selectionSet && !update.docChanged) onSelect();
        }),
      ],
    });
    store.watch(({ ir }) => replaceText(this.view, ir));
  }

  /** Put another draft in the place of this one, as one step of the undo history. */
  open(draft: Draft): void {
    this.view.dispatch({
      changes: { from: 0, to: this.view.state.doc.length, insert: draft.ir },
      selection: { anchor: 0 },
      effects: [openDraft.of(draft), EditorView.scrollIntoView(0, { y: "end" })],
      annotations: isolateHistory.of("full"),
    });
  }

  learn(dialects: DialectInfo[]): void {
    this.ops = dialects.flatMap(({ ops }) => ops.map(({ name, summary }) => ({ label: name, detail: summary })));
  }

  underline(diagnostics: Diagnostic[]): void {
    const { state } = this.view;
    const underlines = diagnostics
      .filter(({ line }) => line !== null)
      .map((diagnostic) => ({
        ...span(state.doc, diagnostic),
        severity: diagnostic.severity === "remark" ? ("info" as const) : diagnostic.severity,
        message: diagnostic.message + (diagnostic.hint ? `\nhint: ${diagnostic.hint}` : ""),
      }));
    this.view.dispatch(setDiagnostics(state, underlines));
  }

  goTo(place: Place): void {
    const { from, to } = span(this.view.state.doc, place);
    this.view.dispatch({ selection: { anchor: from, head: to }, scrollIntoView: true });
    this.view.focus();
  }

  private tellStore({ transactions, docChanged, state }: ViewUpdate): void {
    const opened = transactions.flatMap(({ effects }) => effects).findLast((effect) => effect.is(openDraft));
    if (!opened && !docChanged) return;
    const ir = state.doc.toString();
    if (opened) this.store.replace({ ...opened.value, ir });
    else if (ir !== this.store.draft.ir) this.store.edit({ ir });
  }

  private complete(context: CompletionContext): CompletionResult | null {
    const word = context.matchBefore(/[%@^#!]?[\w.$]*/);
    // Unasked, wait for a dialect's dot: most words in a line are not ops.
    if (!word || !(context.explicit ? /^(?![%@^#!])/ : /^[a-z]+\./).test(word.text)) return null;
    if (context.matchBefore(/\/\/.*/)) return null;
    const dialect = word.text.slice(0, word.text.indexOf(".") + 1);
    const options = this.ops.filter(({ label }) => label.startsWith(dialect));
    return completions(context, word.from, options);
  }

  private describe(doc: Text, position: number): Tooltip | null {
    const line = doc.lineAt(position);
    const column = position - line.from;
    const word = [...line.text.matchAll(OP_NAME)].find((match) => column <= match.index + match[0].length);
    const summary = word && word.index <= column && this.ops.find(({ label }) => label === word[0])?.detail;
    if (!summary) return null;
    const from = line.from + word.index;
    const create = () => ({ dom: element("div", { className: "op-summary" }, summary) });
    return { pos: from, end: from + word[0].length, above: true, create };
  }
}

/** That of the last line with text, and a level more inside a bracket that it leaves open. */
function indentation(context: IndentContext, position: number): number {
  const line = context.lineAt(position);
  let above = line.from === context.simulatedBreak ? context.lineAt(line.from, -1) : { from: line.from, text: "" };
  while (!above.text.trim() && above.from > 0) above = context.lineAt(above.from - 1, -1);
  const opens = /(?:[{(]|^\s*\^.*:)\s*$/.test(above.text);
  const closes = /^\s*[})]/.test(context.textAfterPos(position));
  const base = context.countColumn(above.text, above.text.search(/\S|$/));
  return Math.max(0, base + context.unit * (Number(opens) - Number(closes)));
}

function span(doc: Text, place: Place): { from: number; to: number } {
  const line = doc.line(Math.max(1, Math.min(place.line ?? 1, doc.lines)));
  // The server counts code points and skips a byte order mark; the editor counts UTF-16 units.
  const column = (place.column ?? 1) - 1 + Number(line.from === 0 && line.text.startsWith("\ufeff"));
  const start = [...line.text].slice(0, column).join("").length;
  const token = start + (RESULTS.exec(line.text.slice(start))?.[0].length ?? 0);
  const end = token + (TOKEN.exec(line.text.slice(token))?.[0].length ?? 0);
  return { from: line.from + start, to: line.from + end };
}

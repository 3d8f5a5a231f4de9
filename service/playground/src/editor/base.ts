// What the editors and the read-only views share.

import type { Completion, CompletionContext, CompletionResult } from "@codemirror/autocomplete";
import { isolateHistory } from "@codemirror/commands";
import { bracketMatching } from "@codemirror/language";
import { highlightSelectionMatches, search, searchKeymap } from "@codemirror/search";
import { type EditorState, type Extension, type Range, StateEffect, StateField } from "@codemirror/state";
import { Decoration, type DecorationSet, EditorView, highlightSpecialChars, keymap } from "@codemirror/view";
import { byId } from "../dom";
import { highlighting } from "./languages";

/** Left to itself, Chromium gives the new text the old one's colour in a style attribute, against the page's policy. */
function typeOverSelection({ inputType, data }: InputEvent, view: EditorView): boolean {
  const { state } = view;
  const { from, to } = state.selection.main;
  if (inputType !== "insertText" || !data || from === to || state.readOnly) return false;
  const typing = () => state.update(state.replaceSelection(data), { userEvent: "input.type", scrollIntoView: true });
  if (!state.facet(EditorView.inputHandler).some((take) => take(view, from, to, data, typing))) view.dispatch(typing());
  return true;
}

export function basics(label: string): Extension {
  return [
    EditorView.cspNonce.of(byId("style").nonce ?? ""),
    EditorView.contentAttributes.of({ "aria-label": label }),
    EditorView.domEventHandlers({ beforeinput: typeOverSelection }),
    highlighting,
    highlightSpecialChars(),
    bracketMatching(),
  ];
}

const setMarks = StateEffect.define<DecorationSet>();
const marks = StateField.define<DecorationSet>({
  create: () => Decoration.none,
  update(value, transaction) {
    const given = transaction.effects.find((effect) => effect.is(setMarks));
    return given?.value ?? (transaction.docChanged ? Decoration.none : value);
  },
  provide: (field) => EditorView.decorations.from(field),
});

/** For a whole page of code: searching, and lines that `markLines` can colour. */
export const codePage: Extension = [
  marks,
  search({ top: true }),
  keymap.of(searchKeymap),
  highlightSelectionMatches({ highlightWordAroundCursor: false }),
];

/** Give lines a class each, in place of the last call's, until the text changes. */
export function markLines(view: EditorView, classes: Iterable<[line: number, className: string]>): void {
  const ranges: Range<Decoration>[] = [];
  for (const [line, className] of classes) {
    if (line > view.state.doc.lines) continue;
    ranges.push(Decoration.line({ class: className }).range(view.state.doc.line(line).from));
  }
  view.dispatch({ effects: setMarks.of(Decoration.set(ranges, true)) });
}

/** Scroll the view alone: on a narrow screen, `EditorView.scrollIntoView` would move the page too. */
export function revealLine(view: EditorView, line: number): void {
  view.requestMeasure({
    read: () => view.lineBlockAt(view.state.doc.line(Math.min(line, view.state.doc.lines)).from),
    write: ({ top, bottom }) => {
      const { scrollTop, clientHeight } = view.scrollDOM;
      if (top < scrollTop || bottom > scrollTop + clientHeight * 0.9) view.scrollDOM.scrollTop = top - clientHeight / 4;
    },
  });
}

export function selectedLines({ doc, selection }: EditorState): [first: number, last: number] {
  const { from, to } = selection.main;
  return [doc.lineAt(from).number, doc.lineAt(Math.max(from, to - 1)).number];
}

/** None once the word is typed in full, so that Enter starts a new line. */
export function completions(context: CompletionContext, from: number, options: Completion[]): CompletionResult | null {
  const word = context.state.sliceDoc(from, context.pos);
  const continuations = options.filter(({ label }) => label.startsWith(word));
  const isFinished = continuations.length === 1 && continuations[0]!.label === word;
  return isFinished && !context.explicit ? null : { from, options };
}

/** Bring the view to this text as one step of the undo history. The cursor goes to the end of what changed. */
export function replaceText(view: EditorView, text: string): void {
  const old = view.state.doc.toString();
  if (old === text) return;
  const shorter = Math.min(old.length, text.length);
  let [from, kept] = [0, 0];
  while (from < shorter && old[from] === text[from]) from++;
  while (from + kept < shorter && old.at(-1 - kept) === text.at(-1 - kept)) kept++;
  const insert = view.state.toText(text.slice(from, text.length - kept));
  view.dispatch({
    changes: { from, to: old.length - kept, insert },
    selection: { anchor: from + insert.length },
    annotations: isolateHistory.of("full"),
  });
}

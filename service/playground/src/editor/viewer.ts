// A read-only page of code, or a message in its place.

import { standardKeymap } from "@codemirror/commands";
import { Compartment, EditorState, type Extension } from "@codemirror/state";
import { EditorView, keymap, lineNumbers } from "@codemirror/view";
import { element } from "../dom";
import { basics, codePage } from "./base";

export class Viewer {
  readonly view: EditorView;
  private readonly message = element("p", { className: "empty" });
  private readonly gutter = new Compartment();

  constructor(parent: HTMLElement, label: string, extensions: Extension) {
    parent.append(this.message);
    this.view = new EditorView({
      parent,
      extensions: [
        basics(label),
        codePage,
        EditorState.readOnly.of(true),
        EditorState.tabSize.of(8),
        // It takes the focus and has a caret, but calls up no keyboard on a phone.
        EditorView.contentAttributes.of({ inputmode: "none" }),
        keymap.of(standardKeymap),
        this.gutter.of(lineNumbers()),
        extensions,
      ],
    });
  }

  get text(): string {
    return this.view.state.doc.toString();
  }

  get isEmpty(): boolean {
    return this.view.state.doc.length === 0;
  }

  /** `labels` stand in for the line numbers. */
  show(text: string, labels?: string[]): void {
    this.message.hidden = true;
    const formatNumber = (line: number) => labels?.[line - 1] ?? String(line);
    const changes = text === this.text ? [] : { from: 0, to: this.view.state.doc.length, insert: text };
    const { scrollTop } = this.view.scrollDOM;
    this.view.dispatch({ changes, effects: this.gutter.reconfigure(lineNumbers({ formatNumber })) });
    this.view.scrollDOM.scrollTop = scrollTop;
  }

  explain(message: string): void {
    this.show("");
    this.message.textContent = message;
    this.message.hidden = false;
  }
}

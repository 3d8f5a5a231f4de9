// The pipeline editor, and the passes that `auto` chose.

import { acceptCompletion, autocompletion } from "@codemirror/autocomplete";
import type { CompletionContext, CompletionResult } from "@codemirror/autocomplete";
import { history, historyKeymap, standardKeymap } from "@codemirror/commands";
import { EditorView, keymap, placeholder, tooltips } from "@codemirror/view";
import { byId, element, fill } from "../dom";
import { passNames, readable } from "../pipelines";
import type { Store } from "../state/store";
import type { PassInfo } from "../wire";
import { basics, completions, replaceText } from "./base";
import { pipeline } from "./languages";

// A pass whose options are open: `name{a=1 ` or `--name='a=1 `.
const OPEN_OPTIONS = /([\w-]+)(?:\{[^{}]*|=(?:"[^"]*|'[^']*)?)$/;

export class PipelineEditor {
  private readonly view: EditorView;
  private passes = new Map<string, PassInfo>();
  private chosen: string | null = null;

  constructor(
    private readonly store: Store,
    private readonly onPick: (index: number) => void,
  ) {
    this.view = new EditorView({
      doc: store.draft.pipeline,
      parent: byId("pipeline"),
      extensions: [
        basics("Pipeline"),
        pipeline,
        history(),
        EditorView.lineWrapping,
        placeholder("No passes. Type a pass's name, or paste mlir-opt flags."),
        autocompletion({ override: [(context) => this.complete(context)], icons: false, aboveCursor: true }),
        tooltips({ position: "fixed" }),
        keymap.of([{ key: "Tab", run: acceptCompletion }, ...standardKeymap, ...historyKeymap]),
        EditorView.updateListener.of((update) => {
          if (!update.docChanged) return;
          const pipeline = update.state.doc.toString();
          if (pipeline !== store.draft.pipeline) store.edit({ pipeline });
          this.showChoice(null);
        }),
      ],
    });
    byId("pipeline-edit").onclick = () => this.edit(readable(this.chosen ?? ""));
    byId("pipeline-auto").onclick = () => this.edit("auto");
    store.watch(({ pipeline }) => replaceText(this.view, pipeline));
    this.showChoice(null);
  }

  learn(passes: PassInfo[]): void {
    this.passes = new Map(passes.map((pass) => [pass.name, pass]));
    this.showChoice(this.chosen);
  }

  /** `ran` is the pipeline that the server says it ran. */
  showChoice(ran: string | null): void {
    const isAuto = this.store.draft.pipeline.trim() === "auto";
    this.chosen = isAuto ? ran : null;
    const chips = passNames(this.chosen ?? "").map((name, index) => {
      const properties = { title: this.passes.get(name)?.summary ?? "", onclick: () => this.onPick(index) };
      return element("li", {}, element("button", properties, name));
    });
    fill(byId("chosen"), ...chips);
    byId("chosen").hidden = !chips.length;
    byId("pipeline-edit").hidden = this.chosen === null;
    byId("pipeline-auto").hidden = isAuto;
  }

  /** Carry on editing from this text. */
  private edit(pipeline: string): void {
    this.store.edit({ pipeline });
    this.view.dispatch({ selection: { anchor: this.view.state.doc.length } });
    this.view.focus();
  }

  private complete(context: CompletionContext): CompletionResult | null {
    const from = context.matchBefore(/\w[\w-]*/)?.from ?? context.pos;
    const before = context.state.sliceDoc(0, from);
    const owner = this.passes.get(OPEN_OPTIONS.exec(before)?.[1] ?? "");
    if (from === context.pos && !context.explicit && !(owner && before.endsWith("{"))) return null;
    if (owner) {
      if (before.endsWith("=") && !before.endsWith(`${owner.name}=`)) return null;
      const options = owner.options.map(({ name, type, summary }) => ({
        label: name,
        apply: type === "bool" ? name : `${name}=`,
        detail: summary,
      }));
      return completions(context, from, options);
    }
    const options = [...this.passes.values()].map(({ name, summary }) => ({ label: name, detail: summary }));
    options.push({ label: "auto", detail: "Choose the remaining passes from the IR. It must come last." });
    return completions(context, from, options);
  }
}

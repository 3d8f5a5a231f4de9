// The panes that show one listing.

import type { Extension } from "@codemirror/state";
import { EditorView } from "@codemirror/view";
import { element } from "../dom";
import { markLines, revealLine, selectedLines } from "../editor/base";
import { assembly, llvm } from "../editor/languages";
import { Viewer } from "../editor/viewer";
import { type Tab, TAB_OUTPUTS } from "../state/draft";
import type { CompileResponse } from "../wire";
import type { Pane } from "./tabs";

export const NOTHING_YET = "Nothing to show until the error is fixed.";

export class CodePane implements Pane {
  readonly panel = element("div", { className: "editor" });
  isOutdated = false;
  protected readonly viewer: Viewer;

  constructor(
    readonly name: Tab,
    readonly label: string,
    extensions: Extension,
  ) {
    this.viewer = new Viewer(this.panel, label, extensions);
  }

  get text(): string {
    return this.viewer.text;
  }

  get isEmpty(): boolean {
    return this.viewer.isEmpty;
  }

  show(response: CompileResponse): void {
    const listing = this.listing(response);
    if (listing !== null) this.viewer.show(listing);
    else if (this.isEmpty) this.viewer.explain(NOTHING_YET);
    this.isOutdated = listing === null && !this.isEmpty;
  }

  clear(): void {
    this.viewer.show("");
    this.isOutdated = false;
  }

  protected listing(response: CompileResponse): string | null {
    const listing = response[TAB_OUTPUTS[this.name]];
    return typeof listing === "string" ? listing : null;
  }
}

export class DevicePane extends CodePane {
  constructor() {
    super("device", "PTX", assembly);
  }

  override show(response: CompileResponse): void {
    if (response.status !== "ok" || response.device_code?.length) return super.show(response);
    this.viewer.explain("This program has no GPU kernels. Look under Examples for one that has.");
    this.isOutdated = false;
  }

  protected override listing({ device_code: modules }: CompileResponse): string | null {
    if (!modules?.length) return null;
    if (modules.length === 1) return modules[0]!.text;
    return modules.map(({ module, format, text }) => `// @${module} (${format})\n${text}`).join("\n");
  }
}

/** LLVM IR, whose lines light up together with the source lines that they came from. */
export class LlvmPane extends CodePane {
  readonly extras = ["line_map"] as const;
  private origins: (number | null)[] = [];

  constructor(private readonly source: EditorView) {
    const listener = EditorView.updateListener.of((update) => {
      if (update.selectionSet) this.followListing();
    });
    super("llvm", "LLVM IR", [llvm, listener]);
  }

  override show(response: CompileResponse): void {
    super.show(response);
    this.origins = response.line_map ?? [];
    this.followSource();
  }

  /** The line map no longer holds, or its pane is out of sight. */
  unlink(): void {
    if (!this.origins.length) return;
    this.origins = [];
    this.link(() => false);
  }

  followSource(): void {
    const [first, last] = selectedLines(this.source.state);
    const [line] = this.link((origin) => first <= origin && origin <= last).listing;
    if (line) revealLine(this.viewer.view, line);
  }

  private followListing(): void {
    const [first, last] = selectedLines(this.viewer.view.state);
    const origins = new Set(this.origins.slice(first - 1, last));
    const [line] = this.link((origin) => origins.has(origin)).source;
    if (line) revealLine(this.source, line);
  }

  private link(isChosen: (origin: number) => boolean): { source: number[]; listing: number[] } {
    const listing = this.origins.flatMap((origin, index) => (origin && isChosen(origin) ? index + 1 : []));
    const source = [...new Set(listing.map((line) => this.origins[line - 1]!))];
    const linked = (lines: number[]) => lines.map((line): [number, string] => [line, "linked"]);
    markLines(this.source, linked(source));
    markLines(this.viewer.view, linked(listing));
    return { source, listing };
  }
}

// The output's tabs, and the options that go with each.

import { byId, element, indexAfterKey } from "../dom";
import { copy, handOver } from "../exporting";
import type { Tab } from "../state/draft";
import type { Store } from "../state/store";
import type { CompileRequest, CompileResponse, Emit } from "../wire";

export type Send = (request: CompileRequest) => Promise<CompileResponse>;

export interface Pane {
  /** What `data-tabs` calls it in index.html. */
  readonly name: Tab;
  readonly label: string;
  readonly panel: HTMLElement;
  /** What it needs besides its tab's output. */
  readonly extras?: readonly Emit[];
  /** What the Copy button takes. */
  readonly text: string;
  readonly isEmpty: boolean;
  /** Whether it still shows something from before the last change. */
  readonly isOutdated: boolean;
  show?(response: CompileResponse, request: CompileRequest, send: Send): void | Promise<void>;
  /** Another draft was opened. */
  clear?(): void;
}

const COPIED_MS = 1200;

export class Tabs {
  private readonly buttons: HTMLButtonElement[];

  constructor(
    private readonly store: Store,
    readonly panes: [Pane, ...Pane[]],
  ) {
    this.buttons = panes.map((pane) => {
      const onclick = () => store.adjust({ tab: pane.name });
      const button = element("button", { id: `tab-${pane.name}`, role: "tab", onclick }, pane.label);
      Object.assign(pane.panel, { id: `pane-${pane.name}`, role: "tabpanel" }).classList.add("pane");
      pane.panel.setAttribute("aria-labelledby", button.id);
      button.setAttribute("aria-controls", pane.panel.id);
      byId("tabs").append(button);
      byId("output").append(pane.panel);
      return button;
    });
    byId("tabs").onkeydown = (event) => {
      const button = this.buttons[indexAfterKey(event, panes.indexOf(this.active), panes.length) ?? -1];
      button?.focus();
      button?.click();
    };
    byId("copy-output").onclick = () => this.copyOutput();
    this.render({ isRefused: false });
  }

  get active(): Pane {
    return this.panes.find(({ name }) => name === this.store.draft.tab) ?? this.panes[0];
  }

  /** `isRefused`: the server gave no reply to the draft as it is now. */
  render({ isRefused }: { isRefused: boolean }): void {
    const { panel, show, isEmpty } = this.active;
    const isOutdated = this.active.isOutdated || (isRefused && show !== undefined && !isEmpty);
    panel.classList.toggle("outdated", isOutdated);
    byId("outdated").hidden = !isOutdated;
    byId<HTMLButtonElement>("copy-output").disabled = isEmpty;
    this.buttons.forEach((button, index) => {
      button.ariaSelected = String(this.panes[index] === this.active);
      button.tabIndex = this.panes[index] === this.active ? 0 : -1;
    });
    for (const pane of this.panes) pane.panel.hidden = pane !== this.active;
    for (const option of byId("options").querySelectorAll<HTMLElement>("[data-tabs]")) {
      option.hidden = !option.dataset.tabs?.split(" ").includes(this.active.name);
    }
  }

  private async copyOutput(): Promise<void> {
    const { label, text } = this.active;
    if (!(await copy(text))) return handOver(label, text);
    byId("copy-output").textContent = "Copied";
    setTimeout(() => (byId("copy-output").textContent = "Copy"), COPIED_MS);
  }
}

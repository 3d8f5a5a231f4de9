// The output's tabs, and the options that go with each.

import { byId, element, indexAfterKey } from "../dom";
import { copy, handOver } from "../exporting";
import type { CompileRequest, CompileResponse, Emit } from "../wire";

export interface Pane {
  /** What `data-tabs` calls it in index.html. */
  readonly name: string;
  readonly label: string;
  readonly panel: HTMLElement;
  /** What it shows first, then what else it needs. */
  readonly emit: [Emit, ...Emit[]];
  /** What the Copy button takes. */
  readonly text: string;
  /** False if the reply has nothing for it, so that what it shows is out of date. */
  show(response: CompileResponse, request: CompileRequest, signal: AbortSignal): boolean | Promise<boolean>;
}

const COPIED_MS = 1200;

export class Tabs {
  active: Pane;
  private readonly buttons: HTMLButtonElement[];

  constructor(
    readonly panes: [Pane, ...Pane[]],
    private readonly onSwitch: () => void,
  ) {
    this.active = panes[0];
    this.buttons = panes.map((pane) => {
      const onclick = () => this.select(pane);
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
    this.render();
  }

  select(pane: Pane): void {
    if (pane === this.active) return;
    this.active = pane;
    this.render();
    this.onSwitch();
  }

  markOutdated(pane: Pane, outdated: boolean): void {
    pane.panel.classList.toggle("outdated", outdated);
    byId("outdated").hidden = !this.active.panel.classList.contains("outdated");
  }

  private render(): void {
    this.buttons.forEach((button, index) => {
      button.ariaSelected = String(this.panes[index] === this.active);
      button.tabIndex = this.panes[index] === this.active ? 0 : -1;
    });
    for (const pane of this.panes) pane.panel.hidden = pane !== this.active;
    for (const option of byId("options").querySelectorAll<HTMLElement>("[data-tabs]")) {
      option.hidden = !option.dataset.tabs?.split(" ").includes(this.active.name);
    }
    byId("outdated").hidden = !this.active.panel.classList.contains("outdated");
  }

  private async copyOutput(): Promise<void> {
    const { label, text } = this.active;
    if (!(await copy(text))) return handOver(label, text);
    byId("copy-output").textContent = "Copied";
    setTimeout(() => (byId("copy-output").textContent = "Copy"), COPIED_MS);
  }
}

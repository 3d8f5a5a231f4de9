// The dialog that lists examples/, by folder.

import { get } from "./api";
import { byId, element, fill, indexAfterKey } from "./dom";
import starter from "./starter.mlir";

export interface Example {
  path: string;
  title: string;
  ir: string;
}

export const STARTER: Example = { path: "input.mlir", title: "Start here: multiply two matrices", ir: starter };

const folderOf = (example: Example) => example.path.split("/").slice(0, -1).join(" / ");

export class Gallery {
  private readonly dialog = byId<HTMLDialogElement>("gallery");
  private readonly search = byId<HTMLInputElement>("gallery-search");
  private readonly list = byId("gallery-list");
  private examples: Example[] = [];

  constructor(private readonly onPick: (example: Example) => void) {
    this.search.oninput = () => this.render();
    this.search.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      this.list.querySelector("button")?.[event.key === "Enter" ? "click" : "focus"]();
    };
    this.list.onkeydown = (event) => {
      const stops = [this.search, ...this.list.querySelectorAll("button")];
      const index = indexAfterKey(event, stops.indexOf(event.target as HTMLButtonElement), stops.length);
      if (index !== undefined) stops[index]?.focus();
    };
  }

  async open(): Promise<void> {
    if (!this.examples.length) this.examples = [STARTER, ...(await get<Example[]>("assets/examples.json"))];
    this.render();
    this.dialog.showModal();
    this.search.select();
  }

  private render(): void {
    const words = this.search.value.toLowerCase().split(/\s+/);
    const matching = (text: (example: Example) => string) =>
      this.examples.filter((example) => words.every((word) => text(example).toLowerCase().includes(word)));
    const byName = matching(({ title, path }) => `${title} ${path}`);
    const found = [...new Set([...byName, ...matching(({ path, ir }) => `${path} ${ir}`)])];
    const groups = [...new Set(found.map(folderOf))].flatMap((folder) => [
      folder && element("h3", {}, folder),
      element("div", { className: "cards" }, ...found.filter((e) => folderOf(e) === folder).map((e) => this.card(e))),
    ]);
    fill(this.list, ...groups, !found.length && element("p", { className: "muted" }, "No example matches."));
  }

  private card(example: Example): HTMLElement {
    const onclick = () => {
      this.dialog.close();
      this.onPick(example);
    };
    return element("button", { onclick }, element("span", {}, example.title), element("code", {}, example.path));
  }
}

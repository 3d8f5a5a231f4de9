// The dialog that lists the examples by topic, or the visitor's own drafts.

import { get } from "./api";
import { byId, counted, element, fill, indexAfterKey } from "./dom";
import starter from "./starter.mlir";
import type { Draft } from "./state/draft";
import { discard, shelvedDrafts } from "./state/shelf";

/** As build.js writes them. */
interface Card {
  topic: string;
  title: string;
  caption: string;
  keywords: string;
  draft: Partial<Draft>;
  onDiscard?: () => void;
}

export const STARTER: Partial<Draft> = { ir: starter };

export class Gallery {
  private readonly dialog = byId<HTMLDialogElement>("gallery");
  private readonly search = byId<HTMLInputElement>("gallery-search");
  private readonly list = byId("gallery-list");
  private examples: Card[] | null = null;
  private cards: Card[] = [];

  constructor(private readonly onPick: (draft: Partial<Draft>) => void) {
    const buttons = () => [...this.list.querySelectorAll<HTMLElement>(".card")];
    this.search.oninput = () => this.render();
    this.search.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      buttons()[0]?.[event.key === "Enter" ? "click" : "focus"]();
    };
    this.list.onkeydown = (event) => {
      const stops = [this.search, ...buttons()];
      const index = indexAfterKey(event, stops.indexOf(event.target as HTMLElement), stops.length);
      if (index !== undefined) stops[index]?.focus();
    };
  }

  async showExamples(): Promise<void> {
    const first = { topic: "Start here", title: "Multiply two matrices", caption: "input.mlir", keywords: "" };
    this.examples ??= [{ ...first, draft: STARTER }, ...(await get<Card[]>("assets/examples.json"))];
    this.show("Examples", "Search by title, topic or op, such as jax or scf.while", this.examples);
  }

  showDrafts(): void {
    const cards = shelvedDrafts().map((draft) => {
      const names = [...new Set(draft.ir.match(/@[\w.$]+/g))].slice(0, 3).join(", ");
      const when = new Date(draft.editedAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
      const facts = [
        draft.filename,
        counted(draft.ir.trimEnd().split("\n").length, "line"),
        draft.editedAt > 1 && when,
      ];
      const onDiscard = () => {
        discard(draft);
        this.showDrafts();
      };
      const title = names || draft.ir.trim().slice(0, 60) || "Empty";
      return { topic: "", title, caption: facts.filter(Boolean).join(" · "), keywords: "", draft, onDiscard };
    });
    this.show("Drafts", "Search what you have edited in this browser", cards);
  }

  private show(title: string, placeholder: string, cards: Card[]): void {
    byId("gallery-title").textContent = title;
    Object.assign(this.search, { placeholder, value: "" });
    this.cards = cards;
    this.render();
    if (!this.dialog.open) this.dialog.showModal();
    this.search.focus();
  }

  private render(): void {
    const words = this.search.value.toLowerCase().split(/\s+/);
    const matching = (text: (card: Card) => string) =>
      this.cards.filter((card) => words.every((word) => text(card).toLowerCase().includes(word)));
    const name = ({ title, caption }: Card) => `${title} ${caption}`;
    const everything = (card: Card) => `${name(card)} ${card.topic} ${card.keywords} ${card.draft.ir}`;
    const found = [...new Set([...matching(name), ...matching(everything)])];
    const groups = [...new Set(found.map(({ topic }) => topic))].flatMap((topic) => [
      topic && element("h3", {}, topic),
      element("div", { className: "cards" }, ...found.filter((card) => card.topic === topic).map((c) => this.card(c))),
    ]);
    const nothing = this.cards.length ? "Nothing matches." : "Whatever you edit is kept here.";
    fill(this.list, ...groups, !found.length && element("p", { className: "muted" }, nothing));
  }

  private card({ title, caption, draft, onDiscard }: Card): HTMLElement {
    const onclick = () => {
      this.dialog.close();
      this.onPick(draft);
    };
    return element(
      "div",
      {},
      element("button", { className: "card", onclick }, element("span", {}, title), element("code", {}, caption)),
      onDiscard && element("button", { className: "small quiet", onclick: onDiscard }, "Discard"),
    );
  }
}

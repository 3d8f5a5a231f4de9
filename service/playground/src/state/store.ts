// The one owner of the draft. Editors and controls write to it, and show what it tells them.

import type { Draft } from "./draft";

/** An `edit` is the visitor's work. An `adjust` is not, such as a change of tab. */
export type Change = "edit" | "adjust" | "open";

export class Store {
  private current: Draft;
  private lastDisplaced: Draft | null = null;
  private readonly watchers: ((draft: Draft, change: Change) => void)[] = [];

  constructor(first: Draft) {
    this.current = first;
  }

  get draft(): Draft {
    return this.current;
  }

  /** The visitor's own draft, while something that they opened in its place is unedited. */
  get displaced(): Draft | null {
    return this.lastDisplaced;
  }

  /** It is also called at once. */
  watch(watcher: (draft: Draft, change: Change) => void): void {
    this.watchers.push(watcher);
    watcher(this.current, "adjust");
  }

  edit(part: Partial<Draft>): void {
    this.lastDisplaced = null;
    this.become({ ...this.current, ...part, editedAt: Date.now() }, "edit");
  }

  adjust(part: Partial<Draft>): void {
    this.become({ ...this.current, ...part }, "adjust");
  }

  /** For the source editor, whose history makes it undoable: call its `open`. */
  replace(draft: Draft): void {
    if (draft.editedAt) this.lastDisplaced = null;
    else if (this.current.editedAt) this.lastDisplaced = this.current;
    this.become(draft, "open");
  }

  private become(draft: Draft, change: Change): void {
    this.current = draft;
    for (const watcher of this.watchers) watcher(this.current, change);
  }
}

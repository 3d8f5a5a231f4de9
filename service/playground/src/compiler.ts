// Compiles the draft as it changes, for the open tab. It owns the last reply.

import { compile, Latest } from "./api";
import type { Notices } from "./notices";
import type { Tabs } from "./panes/tabs";
import { type Draft, toRequest } from "./state/draft";
import type { Store } from "./state/store";
import { wantsRemarks } from "./storage";
import type { CompileRequest, CompileResponse } from "./wire";

const TYPING_PAUSE_MS = 250;

export class Compiler {
  phase: "busy" | "done" | "refused" = "busy";
  /** The last reply, and the draft that it is for. */
  last: { draft: Draft; response: CompileResponse } | null = null;
  private readonly jobs = new Latest();
  private job = Promise.resolve();
  private timer?: number;
  private asked = "";

  constructor(
    private readonly store: Store,
    private readonly tabs: Tabs,
    private readonly notices: Notices,
    private readonly onChange: () => void,
  ) {}

  /** Compiles if the request has changed. A reply on its way is abandoned at once: its lines may no longer be these. */
  follow({ isTyping = false } = {}): void {
    const asked = JSON.stringify([this.store.draft.id, this.request()]);
    if (asked === this.asked) return;
    this.asked = asked;
    clearTimeout(this.timer);
    this.jobs.cancel();
    this.phase = "busy";
    this.timer = setTimeout(() => this.start(), isTyping ? TYPING_PAUSE_MS : 0);
  }

  /** Waits until a reply is for the text as it is now. False if the server refused. */
  async catchUp(): Promise<boolean> {
    const isBehind = () => this.last?.draft.ir !== this.store.draft.ir || this.last.draft.id !== this.store.draft.id;
    if (this.phase === "refused" && isBehind()) this.start();
    while (this.phase === "busy" && (isBehind() || !this.last?.response.signatures)) {
      if (this.timer !== undefined) this.start();
      await this.job;
    }
    return !isBehind();
  }

  private request(): CompileRequest {
    const request = toRequest(this.store.draft);
    const remarks = wantsRemarks() ? (["remarks"] as const) : [];
    return { ...request, emit: [...request.emit!, ...(this.tabs.active.extras ?? []), "signatures", ...remarks] };
  }

  private start(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    this.phase = "busy";
    this.job = this.compile(this.jobs.start());
    this.onChange();
  }

  private async compile(signal: AbortSignal): Promise<void> {
    const [{ draft }, pane, request] = [this.store, this.tabs.active, this.request()];
    const send = (each: CompileRequest) => this.notices.insist("compile", () => compile(each, signal), signal);
    try {
      const response = await send(request);
      await pane.show?.(response, request, send);
      if (signal.aborted) return;
      this.last = { draft, response };
      this.phase = "done";
    } catch (error) {
      if (signal.aborted) return;
      this.phase = "refused";
      this.notices.explain("compile", error, () => this.start());
    }
    this.onChange();
  }
}

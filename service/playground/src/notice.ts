// The strip under the masthead that explains a refusal, and the dialog for an API key.

import { Refusal } from "./api";
import { byId, element, fill } from "./dom";
import { recall, remember } from "./storage";

const HEADLINES: Record<number, string> = {
  0: "The server cannot be reached.",
  404: "Not found:",
  413: "This is too large to send:",
  429: "Too many requests:",
  503: "The server cannot take this job now:",
};
const PASSING = [0, 429, 502, 503, 504];
const DEFAULT_RETRY_S = 5;

export class Notice {
  private readonly strip = byId("notice");
  private readonly keyButton = byId("open-key");
  private readonly keyField = byId<HTMLInputElement>("key-text");
  private timer?: number;
  private isAboutCompiling = false;
  private afterKey?: () => void;

  constructor(onKey: () => void) {
    this.keyButton.hidden = !recall("key");
    this.keyButton.onclick = () => this.askForKey();
    byId("key-form").onsubmit = () => {
      remember("key", this.keyField.value.trim());
      this.keyButton.hidden = !recall("key");
      const retry = this.afterKey ?? onKey;
      this.clear();
      retry();
    };
  }

  /** `retry` repeats what was refused: on request or, with `byItself`, once the server's wait is over. */
  explain(error: unknown, retry: () => void, { byItself = false } = {}): void {
    if (!(error instanceof Refusal)) throw error;
    this.clear();
    this.isAboutCompiling = byItself;
    if (error.status === 401) {
      this.afterKey = retry;
      const headline = recall("key") ? "The server does not accept your API key." : "This server needs an API key.";
      this.show(headline, "", "Enter a key", () => this.askForKey());
      return;
    }
    const headline = HEADLINES[error.status] ?? "The server refused the request:";
    const detail = error.message && `${error.message.replace(/\.$/, "")}.`;
    if (!PASSING.includes(error.status)) {
      this.show(headline, detail, "Dismiss", () => this.clear());
      return;
    }
    const again = () => {
      this.clear();
      retry();
    };
    const wait = error.retryAfter ?? DEFAULT_RETRY_S;
    this.show(headline, `${detail} ${byItself ? "Trying" : "Try"} again in ${wait} s.`, "Try now", again);
    if (byItself) this.timer = setTimeout(again, wait * 1000);
  }

  /** A compile went through. A notice about something else stays. */
  resolve(): void {
    if (this.isAboutCompiling) this.clear();
  }

  clear(): void {
    clearTimeout(this.timer);
    this.afterKey = undefined;
    this.strip.hidden = true;
  }

  private show(headline: string, detail: string, action: string, onclick: () => void): void {
    const text = element("span", {}, element("strong", {}, headline), ` ${detail}`);
    fill(this.strip, text, element("button", { className: "small", onclick }, action));
    this.strip.hidden = false;
  }

  private askForKey(): void {
    this.keyField.value = recall("key");
    byId<HTMLDialogElement>("key").showModal();
    this.keyField.select();
  }
}

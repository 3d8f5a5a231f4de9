// The strips under the masthead, and the patience with a refused request that most of them are about.

import { Refusal } from "./api";
import { byId, element, fill } from "./dom";
import { recall, remember } from "./storage";

/** Each topic has at most one notice, which whoever raised it takes down. */
export type Topic = "compile" | "run" | "link" | "action" | "key" | "storage";

interface Notice {
  headline: string;
  detail?: string;
  action?: [label: string, onclick: () => void];
  /** Any answer from the server shows that its cause is gone. */
  isAboutReaching?: boolean;
}

const NO_SERVER = "A proxy answered in the server's place:";
const HEADLINES: Record<number, string> = {
  0: "The server cannot be reached.",
  404: "Not found:",
  413: "This is too large to send:",
  429: "Too many requests:",
  500: "The server failed:",
  502: NO_SERVER,
  503: "The server cannot take this job now:",
  504: NO_SERVER,
};
const MOST_ATTEMPTS = 5;

export class Notices {
  onChange = () => {};
  private readonly shown = new Map<Topic, Notice>();
  private readonly keyButton = byId("open-key");
  private readonly keyField = byId<HTMLInputElement>("key-text");
  /** Each ends the wait of one request. */
  private readonly waits = new Set<() => void>();

  constructor() {
    this.keyButton.hidden = !recall("key");
    this.keyButton.onclick = () => this.askForKey();
    byId("key-form").onsubmit = () => {
      remember("key", this.keyField.value.trim());
      this.keyButton.hidden = !recall("key");
      this.clear("key");
      this.stopWaiting();
    };
  }

  get isWaiting(): boolean {
    return this.waits.size > 0;
  }

  /**
   * Sends one request until it is answered: again once a key is entered, and a few times after a passing refusal.
   * Only a compile is repeated after a refusal that leaves open whether the server took it.
   */
  async insist<Reply>(topic: Topic, send: () => Promise<Reply>, signal?: AbortSignal): Promise<Reply> {
    for (let attempt = 1; ;) {
      signal?.throwIfAborted();
      try {
        const reply = await send();
        signal?.throwIfAborted();
        this.clear(topic, "key", ...[...this.shown.keys()].filter((each) => this.shown.get(each)!.isAboutReaching));
        return reply;
      } catch (error) {
        if (signal?.aborted || !(error instanceof Refusal)) throw error;
        if (error.status === 401) {
          const headline = recall("key") ? "The server does not accept your API key." : "This server needs an API key.";
          this.show("key", { headline, action: ["Enter a key", () => this.askForKey()] });
          await this.wait(signal);
          continue;
        }
        const isWorthRepeating = topic === "compile" ? error.isPassing : error.status === 429;
        if (!isWorthRepeating || attempt === MOST_ATTEMPTS) throw error;
        const seconds = error.retryAfter ?? 2 ** attempt;
        const { headline, detail } = describe(error);
        const action: Notice["action"] = ["Try now", () => this.stopWaiting()];
        this.show(topic, { headline, detail: `${detail} Trying again in ${seconds} s.`, action });
        await this.wait(signal, seconds);
        attempt++;
      }
    }
  }

  /** For a refusal that `insist` gave up on. Any other error is a bug, and is thrown on. */
  explain(topic: Topic, error: unknown, retry: () => void): void {
    if (!(error instanceof Refusal)) throw error;
    const { headline, detail } = describe(error);
    const action: Notice["action"] = error.isPassing ? ["Try again", retry] : undefined;
    // The page then shows another program than the link's, however well the server does afterwards.
    if (topic === "link")
      this.show(topic, { headline: "The link did not open.", detail: `${headline} ${detail}`, action });
    else this.show(topic, { headline, detail, action, isAboutReaching: [0, 502, 504].includes(error.status) });
  }

  show(topic: Topic, notice: Notice): void {
    this.shown.set(topic, notice);
    this.render();
  }

  clear(...topics: Topic[]): void {
    if (topics.filter((topic) => this.shown.delete(topic)).length) this.render();
  }

  private wait(signal?: AbortSignal, seconds?: number): Promise<void> {
    return new Promise((resolve) => {
      const end = () => {
        clearTimeout(timer);
        if (this.waits.delete(end)) this.onChange();
        resolve();
      };
      const timer = seconds === undefined ? undefined : setTimeout(end, seconds * 1000);
      signal?.addEventListener("abort", end);
      this.waits.add(end);
      this.onChange();
    });
  }

  private stopWaiting(): void {
    for (const end of [...this.waits]) end();
  }

  private render(): void {
    const button = (label: string, onclick: () => void) => element("button", { className: "small", onclick }, label);
    const strips = [...this.shown].map(([topic, { headline, detail = "", action }]) => {
      const text = element("span", {}, element("strong", {}, headline), ` ${detail}`);
      const [label, onclick] = action ?? ["Dismiss", () => this.clear(topic)];
      return element("p", { className: "notice" }, text, button(label, onclick));
    });
    fill(byId("notices"), ...strips);
  }

  private askForKey(): void {
    this.keyField.value = recall("key");
    byId<HTMLDialogElement>("key").showModal();
    this.keyField.select();
  }
}

function describe({ status, message }: Refusal): Notice {
  const proxied: Record<number, string> = {
    502: "Lowerdeck is down or restarting (HTTP 502)",
    504: "it stopped waiting for Lowerdeck (HTTP 504)",
  };
  const detail = message || proxied[status] || (status ? `HTTP ${status}` : "");
  return { headline: HEADLINES[status] ?? "The server refused the request:", detail: detail.replace(/([^.])$/, "$1.") };
}

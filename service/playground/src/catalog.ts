// What the server offers: its targets, devices, passes and ops.

import { get, Refusal } from "./api";
import type { DialectInfo, Info, PassInfo } from "./wire";

interface Learners {
  info(info: Info): void;
  passes(passes: PassInfo[]): void;
  dialects(dialects: DialectInfo[]): void;
}

const MOST_REFUSALS = 8;

/** The page works without it, so it is fetched quietly and one part at a time, and no part twice. */
export class Catalog {
  private readonly missing: (keyof Learners)[] = ["info", "passes", "dialects"];
  private isFetching = false;

  constructor(private readonly learners: Learners) {}

  async complete(): Promise<void> {
    if (this.isFetching) return;
    this.isFetching = true;
    for (let refusals = 0; this.missing[0] && refusals < MOST_REFUSALS;) {
      try {
        this.learners[this.missing[0]](await get<never>(`v1/${this.missing[0]}`));
        this.missing.shift();
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        if (error.status !== 429) break;
        refusals++;
        // Twice the wait leaves the next turn to what the visitor asks for.
        await new Promise((resolve) => setTimeout(resolve, 2000 * (error.retryAfter ?? 1)));
      }
    }
    this.isFetching = false;
  }
}

// Runs the draft when asked to, and then measures it. It owns the last run and the pinned one.

import { compile, Latest } from "../api";
import type { Notices } from "../notices";
import type { Draft } from "../state/draft";
import { recall, wantsRemarks } from "../storage";
import type { CompileRequest, CompileResponse, Signature } from "../wire";
import { repeatsFor, type Timing } from "./timing";

interface Order {
  draft: Draft;
  request: CompileRequest;
  signature: Signature;
}

export interface Run extends Order {
  response: CompileResponse;
  /** Of the one call, until the repeats are in. */
  timing: Timing | null;
}

export class Runner {
  phase: "idle" | "running" | "measuring" | "stopped" | "refused" = "idle";
  last: Run | null = null;
  pinned: Run | null = null;
  private readonly jobs = new Latest();

  constructor(
    private readonly notices: Notices,
    private readonly onChange: () => void,
  ) {}

  get isBusy(): boolean {
    return this.phase === "running" || this.phase === "measuring";
  }

  /** `prepare` gives null if there is nothing to run. */
  async run(prepare: () => Promise<Order | null>): Promise<void> {
    const signal = this.jobs.start();
    const send = (request: CompileRequest) => this.notices.insist("run", () => compile(request, signal), signal);
    this.last = null;
    this.enter("running");
    try {
      const order = await prepare();
      if (signal.aborted) return;
      if (order) await this.perform(order, send);
      this.enter("idle");
    } catch (error) {
      if (signal.aborted) return;
      this.enter(this.last ? "idle" : "refused");
      this.notices.explain("run", error, () => this.run(prepare));
    }
  }

  stop(): void {
    this.jobs.cancel();
    this.notices.clear("run");
    this.enter(this.last ? "idle" : "stopped");
  }

  /** That a run was stopped or refused is no news once the draft has changed. */
  dismiss(): void {
    if (this.isBusy) return;
    this.phase = "idle";
    this.notices.clear("run");
  }

  forget(): void {
    this.jobs.cancel();
    this.last = null;
    this.phase = "idle";
  }

  pin(run: Run | null): void {
    this.pinned = run;
    this.onChange();
  }

  /** The results come from a call of their own, so that no repeat can hold them up or use up their time. */
  private async perform(order: Order, send: (request: CompileRequest) => Promise<CompileResponse>): Promise<void> {
    const { request, draft } = order;
    const profile = recall("measure") !== "off" && !draft.checks;
    const execute = { ...request.execute, profile };
    const response = await send({ ...request, emit: wantsRemarks() ? ["remarks"] : [], execute });
    const run: Run = { ...order, response, timing: response.status === "ok" ? response.execution : null };
    this.last = run;
    const repeat = profile ? repeatsFor(run.timing) : 1;
    if (repeat === 1) return;
    this.enter("measuring");
    const { status, execution } = await send({ ...request, execute: { ...execute, repeat, arrays: "base64" } });
    // A program may leak or keep state, and so fail only when it is repeated. Its one call's time then stands.
    if (status === "ok" && execution) run.timing = { times_ms: execution.times_ms, profile: execution.profile };
  }

  private enter(phase: Runner["phase"]): void {
    this.phase = phase;
    this.onChange();
  }
}

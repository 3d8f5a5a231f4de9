// The controls that become a request's `target`.

import { byId, choose, offer } from "./dom";
import type { Target } from "./wire";

export class TargetOptions {
  private readonly level = byId<HTMLSelectElement>("opt-level");
  private readonly triple = byId<HTMLSelectElement>("triple");
  private readonly cpu = byId<HTMLInputElement>("cpu");
  private readonly gpu = byId<HTMLInputElement>("gpu-arch");

  constructor(onEdit: () => void) {
    this.level.onchange = this.cpu.onchange = this.gpu.onchange = onEdit;
    this.triple.onchange = () => {
      this.cpu.value = "";
      onEdit();
    };
  }

  learn(triples: string[]): void {
    for (const triple of triples) offer(this.triple, triple);
  }

  load({ opt_level = 2, triple, cpu, gpu_arch = "" }: Target): void {
    this.level.value = String(opt_level);
    choose(this.triple, triple ?? "");
    this.cpu.value = cpu ?? "";
    this.gpu.value = gpu_arch;
  }

  /** Only what differs from the defaults. A run is always for the server's own triple. */
  read({ forRun }: { forRun: boolean }): Target | undefined {
    const isForeign = forRun && this.triple.value !== "";
    this.cpu.disabled = isForeign;
    const target: Target = {
      opt_level: this.level.value === "2" ? undefined : Number(this.level.value),
      triple: (!isForeign && this.triple.value) || undefined,
      cpu: (!isForeign && this.cpu.value.trim()) || undefined,
      gpu_arch: this.gpu.value.trim() || undefined,
    };
    return Object.values(target).some((value) => value !== undefined) ? target : undefined;
  }
}

// How often a run is repeated, and what its times and samples say.

import type { Execution, ProfileLine } from "../wire";

export type Timing = Pick<Execution, "times_ms" | "profile">;

const BUDGET_MS = 300;
const SLOWEST_REPEATED_MS = 1000;
const [FEWEST_REPEATS, MOST_REPEATS] = [3, 500];
const FEWEST_SAMPLES = 20;
const LEAST_SHARE = 0.01;

export function repeatsFor(first: Timing | null): number {
  const ms = first?.times_ms[0];
  if (ms === undefined || ms > SLOWEST_REPEATED_MS) return 1;
  return Math.max(FEWEST_REPEATS, Math.min(MOST_REPEATS, Math.round(BUDGET_MS / ms)));
}

export function quartiles({ times_ms }: Timing): [lower: number, median: number, upper: number] {
  const sorted = times_ms.toSorted((one, other) => one - other);
  const at = (fraction: number) => sorted[Math.round(fraction * (sorted.length - 1))] ?? 0;
  return [at(0.25), at(0.5), at(0.75)];
}

/** Hottest first. None if the samples are too few to mean anything. */
export function hotLines(timing: Timing | null | undefined): ProfileLine[] {
  const lines = timing?.profile ?? [];
  const samples = lines.reduce((sum, line) => sum + line.samples, 0);
  return samples < FEWEST_SAMPLES ? [] : lines.filter(({ share }) => share >= LEAST_SHARE);
}

/** Of `timing` against `pinned`. Times whose middle halves overlap are taken to be the same. */
export function speedVerdict(timing: Timing, pinned: Timing): string {
  const [[low, median, high], [pinnedLow, pinnedMedian, pinnedHigh]] = [quartiles(timing), quartiles(pinned)];
  const ratio = Math.max(median, pinnedMedian) / Math.min(median, pinnedMedian);
  if ((low <= pinnedHigh && pinnedLow <= high) || ratio < 1.05 || !Number.isFinite(ratio)) return "About as fast";
  return `${ratio.toFixed(ratio < 10 ? 1 : 0)}× ${median < pinnedMedian ? "faster" : "slower"}`;
}

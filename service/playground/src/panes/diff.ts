import { diffArrays } from "diff";

export interface DiffLine {
  text: string;
  change: "added" | "removed" | null;
}

const PATIENCE_MS = 500;

export const linesOf = (text: string) => text.trimEnd().split("\n");

/** One new op renumbers every value after it, which would make each of those lines a change. */
const withoutNumbering = (line: string) => line.trim().replace(/(%(?:arg)?|\^bb)\d+\b|(%[\w.$-]+?)_\d+\b/g, "$1$2");

/** Both texts as one, where a shared line is as `after` has it. Null if finding that takes too long. */
export function diffLines(before: string, after: string, ignoreNumbering: boolean): DiffLine[] | null {
  const [old, current] = [linesOf(before), linesOf(after)];
  const keys = (lines: string[]) => (ignoreNumbering ? lines.map(withoutNumbering) : lines);
  const runs = diffArrays(keys(old), keys(current), { timeout: PATIENCE_MS });
  if (!runs) return null;
  let [oldEnd, currentEnd] = [0, 0];
  return runs.flatMap(({ added, removed, count }) => {
    if (!added) oldEnd += count;
    if (!removed) currentEnd += count;
    const lines = removed ? old.slice(oldEnd - count, oldEnd) : current.slice(currentEnd - count, currentEnd);
    return lines.map((text): DiffLine => ({ text, change: added ? "added" : removed ? "removed" : null }));
  });
}

// What a hint's Apply button does to the draft.

import { diffChars } from "diff";
import { readable } from "./pipelines";
import type { Draft } from "./state/draft";
import type { Diagnostic } from "./wire";

const MEANT = /^did you mean (?:'([^']+)'|(@[\w.$-]+))\?$/;
const NAMED = /'([^'\s]+)'|([%@^#!][\w.$-]+)/g;
const NAME = /[%@^#!]?[\w$][\w.$-]*/g;
const TARGET_FIELDS = ["cpu", "features", "gpu", "triple"] as const;

/** Null if the hint cannot be followed without the user. */
export function correction(diagnostic: Diagnostic, draft: Draft): Partial<Draft> | null {
  const { code, line, column, message, hint, suggested_pipeline: pipeline } = diagnostic;
  if (pipeline) return { pipeline: readable(pipeline) };
  const [, quoted, symbol] = MEANT.exec(hint ?? "") ?? [];
  const meant = quoted ?? symbol;
  if (!meant) return null;
  const named = [...message.matchAll(NAMED)].map(([, name, symbol]) => name ?? symbol!);

  if (line !== null) {
    const lines = draft.ir.split("\n");
    const fixed = respell(lines[line - 1] ?? "", (column ?? 1) - 1, named, meant);
    if (fixed !== null) return { ir: lines.with(line - 1, fixed).join("\n") };
  }
  for (const field of code === "unknown_target" ? TARGET_FIELDS : line === null ? (["pipeline"] as const) : []) {
    const fixed = respell(draft[field], 0, named, meant);
    if (fixed !== null) return { [field]: fixed };
  }
  return null;
}

/** Replaces the name after `column` that the message also has. Of several, it is the one most like `meant`. */
function respell(text: string, column: number, named: string[], meant: string): string | null {
  const start = [...text].slice(0, column).join("").length;
  const bare = (name: string) => name.replace(/^[%@^#!+-]/, "");
  const suspects = [...text.matchAll(NAME)].filter(
    ({ 0: word, index }) =>
      index + word.length > start && bare(word) !== bare(meant) && named.some((name) => bare(name) === bare(word)),
  );
  const distance = (word: string) =>
    diffChars(word, meant).reduce((sum, { added, removed, count }) => sum + (added || removed ? count : 0), 0);
  const [wrong] = suspects.sort((one, other) => distance(one[0]) - distance(other[0]));
  if (!wrong) return null;
  const end = wrong.index + wrong[0].length;
  return text.slice(0, end - bare(wrong[0]).length) + bare(meant) + text.slice(end);
}

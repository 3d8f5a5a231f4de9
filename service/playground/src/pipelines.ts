// Pipelines as text. The server reads them; this only rearranges what it wrote or accepted.

import type { CompileRequest, PassSpec } from "./wire";

// Options in braces, a bracket or comma, or a name.
const PIECE = /\{(?:"[^"]*"|'[^']*'|\{[^{}]*\}|[^{}"'])*\}|[(),]|[^\s(){},]+/g;

const isFlags = (text: string) => text.trimStart().startsWith("-");

/** Without the outer `builtin.module(...)`, and with spaces at which lines can break. */
export function readable(text: string): string {
  if (isFlags(text)) return text;
  // A nested module that came first would be taken for the outer one.
  const inner = /^builtin\.module\((?!builtin\.module\(|any\()(.*)\)$/s.exec(text)?.[1] ?? text;
  return inner.replace(PIECE, (piece) => (piece === "," ? ", " : piece));
}

/** The passes of a textual pipeline that the server wrote, in order. */
export function passNames(text: string): string[] {
  const pieces = text.match(PIECE) ?? [];
  return pieces.filter((piece, index) => /^\w/.test(piece) && pieces[index + 1] !== "(");
}

/** Of a pipeline that the server wrote, the flags that decide how IR is read and printed, and no passes. */
export function withoutPasses(text: string): string {
  return /^(?:--[\w-]+ )*/.exec(text)?.[0] ?? "";
}

export function pipelineText(pipeline: CompileRequest["pipeline"] = "auto"): string {
  if (typeof pipeline === "string") return pipeline;
  const items = pipeline.map((item) => (typeof item === "string" ? item.trim() : spell(item))).filter(Boolean);
  if (items.length > 1 && items.some((item) => isFlags(item) || /^(builtin\.module|any)\(/.test(item))) {
    return items.map((item) => (isFlags(item) ? item : `-p '${item.replaceAll("'", `'"'"'`)}'`)).join(" ");
  }
  return items.join(", ");
}

function spell({ name, options = {} }: PassSpec): string {
  const quoted = (text: string) => (/^[\w.,+-]+$/.test(text) ? text : text.includes('"') ? `'${text}'` : `"${text}"`);
  const pairs = Object.entries(options).map(([option, value]) => `${option}=${quoted(String(value))}`);
  return pairs.length ? `${name}{${pairs.join(" ")}}` : name;
}

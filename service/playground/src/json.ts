// JSON whose numbers survive: JSON.parse would round a large i64, and JSON.stringify would drop the sign of -0.0.

import { LosslessNumber, parse, stringify } from "lossless-json";

function exactNumber(text: string): number | LosslessNumber {
  const number = Number(text);
  const survives = /^-?\d+$/.test(text) ? Number.isSafeInteger(number) : Number.isFinite(number);
  return survives && !Object.is(number, -0) ? number : new LosslessNumber(text);
}

export function fromJson(text: string): unknown {
  return parse(text, null, exactNumber);
}

export function toJson(value: unknown, indent?: number): string {
  return stringify(value, undefined, indent) ?? "null";
}

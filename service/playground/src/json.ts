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

export const exactInteger = (integer: bigint) => exactNumber(String(integer));

/** As the API spells a double. */
export function exactFloat(number: number): number | LosslessNumber | string {
  if (Object.is(number, -0)) return new LosslessNumber("-0.0");
  return Number.isFinite(number) ? number : Number.isNaN(number) ? "nan" : number > 0 ? "inf" : "-inf";
}

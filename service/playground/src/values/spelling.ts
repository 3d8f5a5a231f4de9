// Values as text.

import { isLosslessNumber } from "lossless-json";
import { toJson } from "../json";
import type { Value } from "../wire";
import { partOf } from "./types";

export function spellValue(value: Value): string {
  return Array.isArray(value) ? `[${value.map(spellValue).join(", ")}]` : toJson(value);
}

/** An f32 comes as its exact value; the fewest digits that still name it are easier to read. */
export function spellElement(value: Value, element: string): string {
  const part = partOf(element);
  if (part && Array.isArray(value)) {
    const [real, imaginary = ""] = value.map((each) => spellElement(each, part));
    const isNegative = imaginary.startsWith("-");
    return `${real} ${isNegative ? "-" : "+"} ${imaginary.slice(Number(isNegative))}i`;
  }
  if (typeof value === "string" || isLosslessNumber(value)) return String(value);
  if (typeof value === "number" && element === "f32" && !Number.isSafeInteger(value)) {
    for (let digits = 1; digits < 10; digits++) {
      const short = Number(value.toPrecision(digits));
      if (Math.fround(short) === value) return String(short);
    }
  }
  return toJson(value);
}

export const roughly = (number: number) => String(Number(number.toPrecision(3)));

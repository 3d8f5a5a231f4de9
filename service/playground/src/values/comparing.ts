// Whether a run changed an element, and whether two runs agree.

import type { Execution, Value } from "../wire";
import { roughly } from "./spelling";
import { integerWidth, isFloat, items, partOf, readType, shapeOf, toNumber } from "./types";

/** Significant bits. */
function precisionOf(element: string): number {
  const fractionBits = /^f\dE\dM(\d)/.exec(element)?.[1];
  return fractionBits ? Number(fractionBits) + 1 : ({ f32: 24, tf32: 11, f16: 11, bf16: 8 }[element] ?? 53);
}

/** What was sent was rounded or wrapped to the element type on its way in, which is no change of the program's. */
export function isAsSent(value: Value, sent: Value, element: string): boolean {
  const part = partOf(element);
  if (part) return items(value).every((each, index) => isAsSent(each, items(sent)[index] ?? NaN, part));
  if (typeof value === "boolean") return value === Boolean(sent);
  if (String(value) === String(sent)) return true;
  const width = integerWidth(element);
  if (width && /^-?\d+ -?\d+$/.test(`${value} ${sent}`)) {
    return BigInt.asUintN(width, BigInt(String(value)) - BigInt(String(sent))) === 0n;
  }
  const [now, before] = [toNumber(value), toNumber(sent)];
  return Math.abs(now - before) <= 2 ** (Math.floor(Math.log2(Math.abs(before))) - precisionOf(element));
}

export interface Agreement {
  level: "same" | "close" | "different";
  text: string;
}

/** `types` are those of the results and then the arguments. */
export function agreement(one: Execution, other: Execution, types: string[]): Agreement {
  const different = (text: string): Agreement => ({ level: "different", text });
  const [ours, theirs] = [one, other].map(({ results, args }) => [...results, ...args]) as [Value[], Value[]];
  const shapes = (values: Value[]) => JSON.stringify(values.map(shapeOf));
  if (shapes(ours) !== shapes(theirs)) return different("The results have different shapes.");

  let [count, largest, isClose] = [0, 0, true];
  for (const [index, value] of ours.entries()) {
    const { element } = readType(types[index] ?? "");
    const [mine, others] = [leaves(value), leaves(theirs[index]!)];
    const scale = mine.map(toNumber).reduce((most, x) => (Number.isFinite(x) ? Math.max(most, Math.abs(x)) : most), 0);
    // A sum in another order may lose half of its bits, measured against the array's largest element.
    const tolerance = isFloat(element) ? scale * 2 ** (-precisionOf(partOf(element) ?? element) / 2) : -1;
    mine.forEach((leaf, place) => {
      if (String(leaf) === String(others[place])) return;
      const distance = Math.abs(toNumber(leaf) - toNumber(others[place]!));
      count++;
      largest = Math.max(largest, distance);
      isClose &&= distance <= tolerance;
    });
  }
  const extent = `${count.toLocaleString("en")} ${count === 1 ? "value" : "values"}`;
  const bound = Number.isFinite(largest) && largest > 0 ? `, by at most ${roughly(largest)}` : "";
  if (!isClose) return different(`The results differ in ${extent}${bound}.`);
  if (printed(one) !== printed(other)) return different("The printed output differs.");
  if (count) return { level: "close", text: `The results agree but for rounding, in ${extent}${bound}.` };
  const isEmpty = !printed(one) && ours.every((value) => value === null);
  return { level: "same", text: isEmpty ? "Neither run has results to compare." : "The results are identical." };
}

const leaves = (value: Value) => ([value] as unknown[]).flat(Infinity) as Value[];

/** A memref is printed with its address. */
const printed = ({ stdout }: Execution) => stdout.replace(/base@ = \S+/g, "");

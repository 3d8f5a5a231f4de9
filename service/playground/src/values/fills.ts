// Arrays that a word stands for: `zeros`, `ones`, `iota` and `random`.

import type { Value } from "../wire";
import { spellValue } from "./spelling";
import { integerWidth, isFloat, nested, partOf, sizeOf, type ValueType } from "./types";

const FILL = /^\s*(zeros|ones|iota|random)\s*(?:\(([\d\s,x()[\]]*)(?:seed\s*=\s*(\d+)\s*)?\)\s*)?$/;
const SUGGESTED_SIZE = 4;
const MOST_SPELLED_OUT = 32;
const MOST_ELEMENTS = 2 ** 20;

export const isFill = (text: string) => FILL.test(text);

/** What a field starts with. */
export function suggestion({ shape, element }: ValueType): string {
  if (shape?.length === 0 && partOf(element)) return "[3, 4]";
  if (shape?.length === 0) return element === "i1" ? "true" : isFloat(element) ? "2.0" : String(SUGGESTED_SIZE);
  const sizes = (shape ?? [null]).map((size) => size ?? SUGGESTED_SIZE);
  if (sizeOf(sizes) <= MOST_SPELLED_OUT) return spellValue(filled("iota", sizes, element, 0));
  const fill = isFloat(element) ? "random" : "iota";
  return shape?.includes(null) ? `${fill}(${sizes.join(", ")})` : fill;
}

/** The default seed is the argument's position, so that two arguments differ. */
export function readFill(text: string, { shape, element }: ValueType, position: number): Value {
  const [, fill = "", given = "", seed = position] = FILL.exec(text) ?? [];
  const sizes = given.match(/\d+/g)?.map(Number) ?? shape;
  if (!sizes?.every((size) => size !== null)) throw new Error(`This type needs a shape, as in ${fill}(4, 4).`);
  checkSize(sizes);
  return filled(fill, sizes, element, Number(seed));
}

export function checkSize(shape: number[]): void {
  if (sizeOf(shape) <= MOST_ELEMENTS) return;
  throw new Error(`The page takes at most ${MOST_ELEMENTS.toLocaleString("en")} elements; use the Python SDK.`);
}

/** From 0 up to 1: a counter through MurmurHash3's finaliser. Links hold seeds, so this must never change. */
function uniform(seed: number): () => number {
  let state = Math.imul(seed, 0x632be5ab);
  return () => {
    state = (state + 0x9e3779b9) | 0;
    let bits = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };
}

function filled(fill: string, sizes: number[], element: string, seed: number): Value {
  const scalar = partOf(element) ?? element;
  // Counting starts again before it would leave the type's range.
  const width = integerWidth(scalar) ?? (scalar === "f16" ? 12 : /^f\dE/.test(scalar) ? 3 : 32);
  const period = 2 ** Math.max(width - 1, 1);
  const draw = uniform(seed);
  const random = () =>
    isFloat(scalar) ? (Math.floor(draw() * 2000) - 1000) / 1000 : Math.floor(draw() * Math.min(period, 100));
  let count = 0;
  const next = fill === "random" ? random : fill === "iota" ? () => count++ % period : () => Number(fill === "ones");
  if (partOf(element)) return nested(sizes, () => [next(), fill === "random" ? next() : 0]);
  return nested(sizes, element === "i1" ? () => next() === 1 : next);
}
